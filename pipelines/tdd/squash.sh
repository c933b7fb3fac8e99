# shellcheck shell=bash
# One commit for the pull request, with the plan's title and summary, and without the plan itself.
set -e
from="{{ base }}"
title=$(sed -E 's/^#+ +//; s/^(PR|Pull [Rr]equest)[ #:-]*[0-9][0-9.]*[a-z]?([ :)-]|–|—|$)+//' <<<"{{ heading }}")
# The paragraph that is labelled as the summary, or else the first.
summary=$(tail -n +2 <<<"{{ section }}" | awk '
  function keep() { if (text != "" && (labelled || first == "")) first = text; if (text != "" && labelled) exit; text = "" }
  /^ *$/ || /^#/ || /^[ *_-]*[A-Z][A-Za-z ]*[*_]*:/ { keep() }
  !labelled && sub(/^[# *_-]*[Ss]ummary[*_]*(:[*_]*|$) */, "") { labelled = 1 }
  /[^ ]/ && !/^#/ { text = text $0 "\n" }
  END { if (text != "" && (labelled || first == "")) first = text; printf "%s", first }')

# If a hook refuses the commit, the branch gets its safety commits back.
tip=$(git rev-parse HEAD)
# A crash may have cut an earlier squash short.
[ "$tip" != "$from" ] || tip="{{ nodes.save_rest.output.sha }}"
trap 'git reset -q --soft "$tip"' ERR
# Only what the safety commits hold, since they leave out keys and nested repositories.
git reset -q "$tip" --
git reset -q --soft "$from"
git reset -q -- "{{ plan }}"
if git diff --cached --quiet; then echo 'the pull request has changed nothing' >&2; exit 1; fi
git commit -q --cleanup=whitespace -m "${title:-Carry out a pull request of the plan}" -m "$summary"
count=$(git rev-list --count "$from..HEAD")
[ "$count" = 1 ] || { echo "there are $count commits after the squash, not one" >&2; exit 1; }
git rev-parse --short HEAD
