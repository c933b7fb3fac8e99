# shellcheck shell=bash
# Takes back any commits made since the task began, and keeps their changes, so that the reviewer sees
# all of the task and it ends as one commit. Prints the files that have changed.
{ read -r began && read -r branch; } <<<"{{ tools.begin.output }}"
if [ "$(git rev-parse --symbolic-full-name HEAD)" = "$branch" ] && git merge-base --is-ancestor "$began" HEAD; then
  git reset -q --soft "$began"
fi
git status --short
