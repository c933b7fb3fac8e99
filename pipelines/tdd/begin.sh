# shellcheck shell=bash
# Prints the commit that this pull request starts from. The plan may be uncommitted, so it gets a
# safety commit, which keeps it through any discarding of work.
set -e
base=$(git rev-parse HEAD)
# Safety commits that a stopped run left belong to this pull request, and are squashed with it.
while [[ $(git log -1 --no-show-signature --format=%s "$base") == 'Safety commit: '* ]]; do base=$(git rev-parse "$base^"); done
git add -f -- "{{ plan }}"
git diff --cached --quiet || git commit -q --no-verify --no-gpg-sign -m 'Safety commit: the plan'
echo "$base"
