# shellcheck shell=bash
# Marks the pull request's heading with its commit, in a second commit. The plan is as it was when the work began.
set -e
# This runs outside the sandbox, and an agent may have edited the hooks.
git() { command git -c core.hooksPath=/dev/null "$@"; }
git restore --source="{{ began }}" --staged --worktree -- ":(literal){{ plan }}"
file="./{{ plan }}" commit="{{ squashed }}"
# The squash ran in the sandbox, which has no signing key.
if [ "$(git config --type=bool commit.gpgsign)" = true ]; then
  git reset -q --soft "$commit"
  git commit -q --amend --only --no-edit --cleanup=verbatim
  commit=$(git rev-parse --short HEAD)
fi
subject=$(git log -1 --no-show-signature --format=%s "$commit")
marked=$(HEADING="{{ heading }}" awk -v mark=" [DONE] $commit" '
  { ending = sub(/\r$/, "") ? "\r" : "" }
  !fence && !found && $0 == ENVIRON["HEADING"] { $0 = $0 mark; found = 1 }
  { print $0 ending }
  fence { if ($1 ~ "^" fence "+$" && NF == 1) fence = ""; next }
  /^ *([-*+] +|[0-9]+[.] +)?(```+[^`]*$|~~~)/ { match($0, /```+|~~~+/); fence = substr($0, RSTART, RLENGTH) }
  END { exit fence || !found }' "$file") || { echo "$file has lost the pull request's heading, or has an unclosed code fence" >&2; exit 1; }
printf '%s\n' "$marked" >"$file"
git add -f -- "$file"
git diff --cached --quiet -- "$file" || git commit -q -m "Mark as done in the plan: $subject" -- "$file"
echo "$commit $subject"
