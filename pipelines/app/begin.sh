# shellcheck shell=bash
# Prints the test command. Refuses now, before any model is paid, what would later stop the build.
refuse() { echo "$1" >&2; exit 1; }
tests="{{ test }}" stack=" {{ stack | lower }} "
if [ -z "$tests" ]; then
  case $stack in
    *node*) tests='npm test' ;;
    *[!a-z]rust[!a-z]*) tests='cargo test' ;;
    *[!a-z]go[!a-z]*) tests='go test ./...' ;;
    *python*) tests='python3 -B -m unittest discover'; python3 -c 'import pytest' 2>/dev/null && tests='python3 -B -m pytest' ;;
  esac
fi

if ! [[ -e app/shared && -e app/client && -e app/server ]]; then
  [ ! -e app ] || refuse 'app/ is there, but lacks shared/, client/ or server/. Move it away to have it built.'
  [ "${tests:-none}" != none ] || refuse 'There is no test command for this stack. Give one, as in: test="make test"'
  # A path, such as ./test.sh, is for the writer to make.
  program=${tests%% *}
  [[ $program == *[!a-zA-Z0-9_-]* ]] || command -v "$program" >/dev/null || refuse "The tests need $program, which is not installed."
fi
printf '%s\n' "$tests"
