description: Judge whether a new test fails, or passes, for the right reason
content: |
  {%- if passes -%}
  This is a red step, so its test should fail, but the test command passes even after the writer has looked again.
  {%- else -%}
  A test has just been written for this step, and the test command has failed, as it should in a red step.
  {%- endif %}

  <step>
  {{ item.description }}
  </step>

  <output>
  {{ error }}
  </output>

  {% if passes -%}
  Read the test and the code. Rule `already_covered` only if the code really has the step's behaviour, and a test that
  `{{ checks.test }}` runs would fail without it: name both. If the test is missing, is not run, or would pass without the
  behaviour, or if you cannot tell, rule `wrong`.
  {%- else -%}
  Read the new test, and decide whether it fails for the right reason: the behaviour, or the function that is to have
  it, is missing. A mistake in the test, a missing tool, a timeout or a failure in some other test is a wrong reason,
  because writing the behaviour would not make the command pass. If the output does not show which, it is a wrong reason.
  Rule `right_reason` or `wrong`.
  {%- endif %}
