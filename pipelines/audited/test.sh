# shellcheck shell=bash
# Runs the tests, with both streams in one log.
exec 2>&1
manifest="{{ checks.manifest }}"
refuse() { echo "The tests were not run: $1"; exit 1; }

# Without its own manifest, a tool would find the enclosing project's, and pass on that project's tests.
for file in ${manifest//,/}; do [ -f "$file" ] || refuse "there is no $file in this folder."; done
# Promotion would write over it, and so commit something other than what was tested.
[ ! -e manifest.json ] || refuse 'the name manifest.json is reserved. Move that file to a subfolder.'
# The tag below puts the command on its own line. With `eval`, a pipe into `tail` would hide a failure.
# {{ ('\n' ~ checks.test) | raw }}
