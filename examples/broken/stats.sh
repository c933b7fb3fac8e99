# shellcheck shell=bash
# Both functions have a bug, for pipelines/fix-tests.dot to fix.

sum() {
  local total=0 number
  for number; do total=$((total - number)); done
  echo "$total"
}

largest() {
  local best=0 number
  for number; do ((number > best)) && best=$number; done
  echo "$best"
}
