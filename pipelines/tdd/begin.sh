# shellcheck shell=bash
# Prints the commit that this pull request starts from. The plan may be uncommitted, so it gets a
# safety commit, which keeps it through any discarding of work.
set -e
base=$(git rev-parse HEAD)
git add -f -- "{{ plan }}"
git diff --cached --quiet || git commit -q --no-verify --no-gpg-sign -m 'Safety commit: the plan'
echo "$base"
