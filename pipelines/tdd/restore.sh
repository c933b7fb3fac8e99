# shellcheck shell=bash
# Undoes any edit to the plan, which no review sees and which could drop a pull request.
git -c core.hooksPath=/dev/null restore --source="{{ began }}" --staged --worktree -- ":(literal){{ plan }}"
