#!/usr/bin/env bash
# shellcheck source-path=SCRIPTDIR source=stats.sh
. "$(dirname "$0")/stats.sh"
failures=0

expect() {
  local wanted=$1 got
  shift
  got=$("$@")
  [ "$got" = "$wanted" ] && return
  echo "$*: expected $wanted, got $got"
  failures=$((failures + 1))
}

expect 5 sum 2 3
expect 7 largest 2 7 3
expect -2 largest -5 -2
echo "$failures failed"
[ "$failures" -eq 0 ]
