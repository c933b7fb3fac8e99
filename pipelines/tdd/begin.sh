# shellcheck shell=bash
# Prints the commit that this pull request starts from, and then one that holds its plan. The plan may be
# uncommitted, or ignored, so it gets a safety commit of its own.
set -e
base=$(git rev-parse HEAD)
# Safety commits that a stopped run left belong to this pull request, and are squashed with it.
while [[ $(git log -1 --no-show-signature --format=%s "$base") == 'Safety commit: '* ]]; do base=$(git rev-parse "$base^"); done
git add -f -- "{{ plan }}"
git diff --cached --quiet -- "{{ plan }}" ||
  git -c core.hooksPath=/dev/null commit -q --no-gpg-sign -m 'Safety commit: the plan' -- "{{ plan }}"
git rev-parse "$base" HEAD
