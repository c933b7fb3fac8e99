# shellcheck shell=bash
# Makes the task's folder, or binds to that of `id`, and prints its workspace.json.
set -e
tasks="./{{ root }}" name="{{ id }}" wanted="{{ request }}"
refuse() { echo "$1" >&2; exit 1; }

[[ $tasks/ != .//* && $tasks/ != */../* ]] || refuse 'Give root as a relative path inside the current folder.'
if [ -n "$name" ]; then
  [[ $name =~ ^[a-z0-9][a-z0-9_-]*$ && -f $tasks/$name/workspace.json ]] || refuse "There is no task $name in $tasks."
else
  [ -n "$wanted" ] || refuse 'Give goal="..." for a new task, or id=ID to continue one.'
  slug=$(tr '[:upper:]' '[:lower:]' <<<"$wanted" | LC_ALL=C tr -cs 'a-z0-9' - | cut -c -32 | sed 's/^-//; s/-$//')
  # No other run has this one's id, and a step that is repeated after a crash finds the same folder.
  name=${slug:-task}-$ORCHESTRA_RUN_ID
  mkdir -p "$tasks/$name"
  printf '{"id": "%s", "request": %s, "created": "%s"}\n' "$name" "{{ request | tojson }}" "$(date -u +%FT%TZ)" >"$tasks/$name/workspace.json"
fi
cat "$tasks/$name/workspace.json"
