# shellcheck shell=bash
# With no draft, the move was made just before a crash.
[ -e .app-draft ] || exit 0
# mv would put the draft inside it.
if [ -e app ]; then echo 'app/ was made during the build. Move it away, and resume.' >&2; exit 1; fi
mv .app-draft app
