# shellcheck shell=bash
# Prints the section of the plan's first unfinished pull request, or "none" if all are done.
# Pull requests are the headings that start with "PR" or "Pull request"; with none, those of level 2.
file="{{ plan }}" worktree="{{ workspace.path | default('') }}"
[ -n "$worktree" ] || { echo "tdd rewrites commits and discards work, so it runs only in a worktree." >&2; exit 1; }
[ -f "./$file" ] || { echo "There is no plan at $file. Name yours with plan=FILE, from this folder." >&2; exit 1; }
for threshold in "{{ reduce_at }}" "{{ escalate_at }}"; do
  [[ $threshold =~ ^([1-9]|1[0-9]|2[0-5])$ ]] || { echo "reduce_at and escalate_at must be from 1 to 25." >&2; exit 1; }
done

pattern='^#+ +([[]DONE[]]( +[0-9a-f]+)? +)?(PR|Pull [Rr]equest)[ #:-]*[0-9]'
grep -Eq "$pattern" "./$file" || pattern='^## '
awk -v pattern="$pattern" '
  function finish() { if (level && !done) { printf "%s", section; printed = 1; exit } level = 0 }
  { sub(/\r$/, "") }
  /^ *(```|~~~)/ { fenced = !fenced }
  !fenced && /^#+ / {
    if ($0 ~ pattern || length($1) <= level) finish()
    if ($0 ~ pattern) { level = length($1); section = ""; done = /[[]DONE[]]/; found = 1 }
  }
  level && !fenced && /^[[]DONE[]]/ { done = 1 }
  { section = section $0 "\n" }
  END { if (!found) exit 1; if (!printed) finish(); if (!printed) print "none" }
' "./$file" || { echo "$file has no pull requests. Give each a heading such as: ## PR 1: Title" >&2; exit 1; }
