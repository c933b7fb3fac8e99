description: Build one step in its staging folder
content: |
  Build this one step towards the goal:

  {{ item.description }}

  An auditor will look for evidence of each of these, in your files and in the log of the tests:
  {% for line in item.criteria %}
  - {{ line }}
  {%- endfor %}

  Your working folder is the whole project: it holds the earlier steps' work, and you can write nowhere else. Leave in
  it the implementation and its tests, and keep any logs of your own in `artifacts/`. When you end, the engine runs
  `{{ checks.test }}` here and writes `artifacts/test_results.json`, so run it yourself first. You are done when it
  passes, with tests that would fail if a criterion were not met. The name `manifest.json` is reserved in this folder.
  {%- if checks.manifest %} The folder needs its own `{{ checks.manifest }}`.{% endif %}
  If something that you need is not installed, do not imitate it: name it, and fail.
  {%- if nodes.stage.visits > 1 %}

  The folder holds your last attempt, which did not pass its audit. Fix what it found. This is attempt {{ nodes.stage.visits }} of 3.

  <audit>
  {{ findings }}
  </audit>
  {%- endif %}
