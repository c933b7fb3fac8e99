# shellcheck shell=bash
# Copies staging/ to committed/ with a manifest, all or nothing: the copy is made under another name,
# and one rename puts it in place. Links stay links, since those in node_modules/.bin break as copies.
set -eo pipefail
step="./{{ folder }}/steps/{{ item.id }}"
draft=$step/.promoting old=$step/.replaced
trap 'rm -rf "$draft"; [ -d "$step/committed" ] || [ ! -d "$old" ] || mv "$old" "$step/committed"; rm -rf "$old"' EXIT
rm -rf "$draft"
cp -pR "./{{ attempt }}/staging" "$draft"
broken=$(cd "$draft" && find . -type l ! -exec test -e {} \; -print)
[ -z "$broken" ] || { echo "In the copy, these links lead nowhere: $broken" >&2; exit 1; }
rm -rf "$draft/manifest.json"

files=$(cd "$draft" && find . -type f | cut -c 3- | LC_ALL=C sort)
hashes=$(while IFS= read -r file; do printf '%s\n' "$PWD/$draft/$file"; done <<<"$files" | git hash-object --no-filters --stdin-paths)
{
  printf '{"step": "%s", "attempt": %s, "confidence": %s, "files": [\n' "{{ item.id }}" "{{ attempt.split('_') | last }}" "{{ confidence }}"
  paste - <(printf '%s\n' "$files" | sed 's/[\\"]/\\&/g; s/[[:cntrl:]]/?/g') <<<"$hashes" |
    sed -E 's/^([0-9a-f]+).(.*)/  {"path": "\2", "git_hash": "\1"}/; $!s/$/,/'
  echo ']}'
} >"$draft/manifest.json"

[ ! -d "$step/committed" ] || mv "$step/committed" "$old"
mv "$draft" "$step/committed"
echo "{{ item.id }}" >>"./{{ folder }}/steps/promoted.txt"
echo "${step#./}/committed"
