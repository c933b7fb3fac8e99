# shellcheck shell=bash
# Prints the section of the plan's first unfinished pull request, or "none" if all are done.
# Pull requests are the headings that start with "PR" or "Pull request"; with none, those that have tasks
# or a verification plan.
file="{{ plan }}" worktree="{{ workspace.path | default('') }}"
[ -n "$worktree" ] || { echo "tdd rewrites commits and discards work, so it runs only in a worktree." >&2; exit 1; }
[ -f "./$file" ] || { echo "There is no plan at $file. Name yours with plan=FILE, from this folder." >&2; exit 1; }
for threshold in "{{ reduce_at }}" "{{ escalate_at }}"; do
  [[ $threshold =~ ^([1-9]|1[0-9]|2[0-5])$ ]] || { echo "reduce_at and escalate_at must be from 1 to 25." >&2; exit 1; }
done

FILE=$file awk '
  function refuse(why) { print ENVIRON["FILE"] " " why > "/dev/stderr"; exit 1 }
  { sub(/\r$/, ""); line[NR] = $0; label = tolower($0) }
  fence { if ($1 ~ "^" fence "+$" && NF == 1) fence = ""; next }
  /^ *([-*+] +|[0-9]+[.] +)?(```+[^`]*$|~~~)/ { match($0, /```+|~~~+/); fence = substr($0, RSTART, RLENGTH); opened = NR; next }
  /^[[]DONE[]]/ || /^#+ .*[[]DONE[]]/ { done[NR] = 1 }
  /^#+ +([[]DONE[]]( +[0-9a-f]+)? +)?(PR|Pull [Rr]equest)[ #:-]*[0-9]/ { named[NR] = any_named = 1 }
  /^#+ / {
    level[NR] = length($1)
    while (depth && level[above[depth]] >= level[NR]) depth--
    if (label !~ /^[# *_]*(summary|tasks|verification( plan)?)[ *_:]*$/) above[++depth] = NR
  }
  label ~ /^[# *_-]*(tasks|verification( plan)?)[ *_]*(:|$)/ && level[above[depth]] > 1 {
    has_work[above[depth]] = 1
    if (!work_level) work_level = level[above[depth]]
    if (work_level != level[above[depth]]) mixed = 1
  }
  END {
    advice = " Give each pull request a heading such as: ## PR 1: Title"
    if (fence) refuse("has a code fence that is never closed, at line " opened ".")
    if (!any_named && !work_level) refuse("has no pull requests: no section has \"Tasks:\" or \"Verification plan:\"." advice)
    if (!any_named && mixed) refuse("has tasks or verification plans under headings of different levels." advice)
    for (first = 1; first <= NR; first++) {
      if (!(any_named ? named[first] : has_work[first])) continue
      section = line[first]; finished = done[first]
      for (n = first + 1; n <= NR && !named[n] && !(level[n] && level[n] <= level[first]); n++) {
        section = section "\n" line[n]
        if (done[n] && !level[n]) finished = 1
      }
      if (!finished) { print section; exit }
    }
    print "none"
  }' "./$file"
