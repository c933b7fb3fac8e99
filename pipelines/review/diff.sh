# shellcheck shell=bash
# Prints the change since it left its base, or `none`. A pull request is checked out in the run's worktree,
# so that the reviewers read its files.
set -e
from="{{ base }}" number="{{ pr }}" limit="{{ max_diff }}" worktree="{{ workspace.path | default('') }}" tip=HEAD
refuse() { echo "$1" >&2; exit 1; }
known() { git rev-parse -q --verify --end-of-options "$1^{commit}"; }

[[ $limit =~ ^[1-9][0-9]*$ ]] || refuse "max_diff must be a number above 0, not $limit."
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
  tip=$(known FETCH_HEAD)
fi
fork=$(git merge-base "$commit" "$tip") || refuse "The change and $from have no commit in common."

range=("$fork" "$tip")
if [ -z "$worktree" ]; then
  # Git leaves out new files that it has not been told of. Tell a copy of the index, and not the user's own.
  cp -p "$(git rev-parse --git-path index)" "$ORCHESTRA_STAGE_DIR/index"
  export GIT_INDEX_FILE=$ORCHESTRA_STAGE_DIR/index
  git add --intent-to-add :/
  range=("$fork")
fi
change() { git -c core.quotePath=false diff --no-color --no-ext-diff --no-relative "$@" "${range[@]}" --; }
if change --quiet; then echo none; exit; fi
change --numstat --patch

if [ -n "$number" ]; then
  git reset -q --hard "$tip"
  # AGENTS.md joins a reviewer's system prompt, so the author's version must not. This fails if there is none.
  git restore -q --source="$fork" -- ':/*AGENTS.md' 2>/dev/null || true
fi
