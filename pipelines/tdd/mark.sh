# shellcheck shell=bash
# Marks the pull request's heading with its commit, in a second commit.
set -e
file="./{{ plan }}" commit=$(git rev-parse --short HEAD) subject=$(git log -1 --no-show-signature --format=%s)
marked=$(HEADING="{{ heading }}" awk -v mark=" [DONE] $commit" '
  { ending = sub(/\r$/, "") ? "\r" : "" }
  /^ *(```|~~~)/ { fenced = !fenced }
  !fenced && !found && ($0 == ENVIRON["HEADING"] || $0 == ENVIRON["HEADING"] mark) { $0 = ENVIRON["HEADING"] mark; found = 1 }
  { print $0 ending }
  END { exit !found }' "$file") || { echo "the pull request's heading is no longer in $file" >&2; exit 1; }
printf '%s\n' "$marked" >"$file"
git add -f -- "$file"
git commit -q --no-verify -m "Mark as done in the plan: $subject"
echo "$commit $subject"
