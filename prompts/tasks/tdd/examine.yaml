description: Judge whether a new test fails for the right reason
content: |
  A test has just been written for this step, and the test command has failed, as it should in a red step.

  <step>
  {{ item.description }}
  </step>

  <output>
  {{ error }}
  </output>

  Read the new test, and decide whether it fails for the right reason: the behaviour, or the function that is to have
  it, is missing. A mistake in the test, a missing tool, a timeout or a failure in some other test is a wrong reason,
  because writing the behaviour would not make the command pass. If the output does not show which, it is a wrong reason.
