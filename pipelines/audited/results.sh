# shellcheck shell=bash
# Writes the tests' log and results over any that the agent has written, and prints the results.
set -e
code="{{ tools.test.exit_code }}" log=artifacts/test.log passed=false lacks=false
if [ -L artifacts ] || [ -f artifacts ]; then rm artifacts; fi
mkdir -p artifacts
rm -rf "$log" artifacts/test_results.json
printf '%s\n' "{{ tools.test.output }}" >"$log"
[ "$code" != 124 ] || echo 'The tests ran out of time, and were stopped.' >>"$log"

if [ "$code" = 0 ]; then
  passed=true
elif [ "$code" = 127 ] || grep -Eq 'ModuleNotFoundError|Cannot find (module|package)|no matching package|no required module' "$log"; then
  lacks=true
fi
printf '{"command": %s, "exit_code": %s, "passed": %s, "missing_dependency": %s}\n' \
  "{{ checks.test | tojson }}" "$code" "$passed" "$lacks" | tee artifacts/test_results.json
tail -c 6000 "$log" >&2
