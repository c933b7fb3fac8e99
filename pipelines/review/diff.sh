# shellcheck shell=bash
# Prints the change since it left its base. A pull request is checked out first, in the run's worktree,
# so that the reviewers read its files.
set -e
from="{{ base }}" number="{{ pr }}" worktree="{{ workspace.path | default('') }}"
refuse() { echo "$1" >&2; exit 1; }
known() { git rev-parse -q --verify --end-of-options "$1^{commit}"; }

if [ -z "$from" ]; then
  for name in origin/HEAD origin/main origin/master main master; do
    if known "$name" >/dev/null; then from=$name; break; fi
  done
  [ -n "$from" ] || refuse 'There is no default branch to compare with. Name one: base=BRANCH'
fi
commit=$(known "$from" || known "origin/$from") || refuse "There is no branch or commit $from."

if [ -n "$number" ]; then
  [[ $number =~ ^[0-9]+$ ]] || refuse "pr must be a number, not $number."
  [ -n "$worktree" ] || refuse 'A pull request is reviewed in a worktree. Leave out --workspace here.'
  # A base that is behind the remote's would put other people's commits into the diff.
  branch=$(git rev-parse --abbrev-ref --verify -q --end-of-options "$from" || echo "$from")
  if git fetch -q --refmap= origin "refs/heads/${branch#origin/}" 2>/dev/null; then commit=$(known FETCH_HEAD); fi
  git fetch -q origin "refs/pull/$number/head" 2>/dev/null || git fetch -q origin "refs/merge-requests/$number/head" ||
    refuse "Pull request $number cannot be fetched from origin."
  git reset -q --hard FETCH_HEAD
fi
fork=$(git merge-base "$commit" HEAD) || refuse "The change and $from have no commit in common."
git diff --no-color --no-ext-diff --stat=120 --patch "$fork" --
