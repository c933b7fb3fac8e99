# shellcheck shell=bash
# A review changes nothing, so the run's branch must not keep a pull request's commits.
number="{{ pr }}"
[ -z "$number" ] || git reset -q --hard "{{ workspace.base | default('HEAD') }}"
