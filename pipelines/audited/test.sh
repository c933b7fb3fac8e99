# shellcheck shell=bash
# Runs the tests, and writes their log and results over any that the agent has written.
manifest="{{ checks.manifest }}" tests="{{ checks.test }}" log="$ORCHESTRA_STAGE_DIR/test.log"
# Without its own manifest, a tool would find the enclosing project's, and pass on that project's tests.
if [ -n "$manifest" ] && [ ! -f "$manifest" ]; then
  echo "There is no $manifest in this folder, so its tests cannot be run." >"$log"
  code=1
else
  eval "( $tests )" >"$log" 2>&1
  code=$?
fi

passed=true lacks=false
[ "$code" = 0 ] || passed=false
if [ "$code" = 127 ] || { ! $passed && grep -Eq 'ModuleNotFoundError|Cannot find (module|package)|no matching package|no required module' "$log"; }; then
  lacks=true
fi
set -e
[ ! -L artifacts ] || rm artifacts
mkdir -p artifacts
rm -rf artifacts/test.log artifacts/test_results.json
cp "$log" artifacts/test.log
printf '{"command": %s, "exit_code": %s, "passed": %s, "missing_dependency": %s}\n' \
  "{{ checks.test | tojson }}" "$code" "$passed" "$lacks" | tee artifacts/test_results.json
tail -c 6000 "$log" >&2
