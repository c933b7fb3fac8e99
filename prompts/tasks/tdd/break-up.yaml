description: Turn a pull request into tasks of red, green and refactor steps
content: |
  Read the code and the tests that this pull request touches, then turn it into tasks, in the order to do them. A task
  is one behaviour, built in steps:

  - **red** writes one test, or a few close ones, that fails because the behaviour is missing;
  - **green** writes the least code that makes it pass;
  - **refactor**, only where it is worth a step, improves the code and changes no behaviour.

  Every point of the verification plan must be covered by the test of some red step: name the point in that step. After
  each green or refactor step `{{ preflight }}` must pass, so never leave a red step without its green one. Work that no
  test can show, such as documentation, is a green step alone. Each step is done by an engineer who sees only the pull
  request, the task's goal and that step, so name the files.

  An earlier run may have built some of this, or all of it. Plan only what the code lacks, because a red step for
  behaviour that exists cannot fail. Where the pull request is unclear, take its simplest reading, and say so in the step.
