# shellcheck shell=bash
# A new worktree has none of the packages that Node keeps inside a project. Other tools fetch their own.
given="{{ install | default('') }}"
[ "$given" != none ] || exit 0
if [ -n "$given" ]; then
  # The tag below puts the command on its own line. With `eval`, a pipe into `tail` would hide a failure.
  # {{ ('\n' ~ install | default('')) | raw }}
  exit
fi
[ -f package.json ] && [ ! -d node_modules ] || exit 0
[ -f pnpm-workspace.yaml ] || grep -Eqi '(dependencies|"workspaces)" *:' package.json || exit 0

with() { "$@" || { echo "$1 could not install the packages. Give install=\"COMMAND\", or install=none." >&2; exit 1; }; exit 0; }
# As in detect.sh. A workspace's member has its lockfile at the top of the repository.
for folder in ./ "$(git rev-parse --show-cdup 2>/dev/null)"; do
  [ -f "${folder}pnpm-lock.yaml" ] && with pnpm install --frozen-lockfile
  [ -f "${folder}yarn.lock" ] && grep -q '^__metadata:' "${folder}yarn.lock" && with yarn install --immutable
  [ -f "${folder}yarn.lock" ] && with yarn install --frozen-lockfile
  [ -f package-lock.json ] && with npm ci --no-audit --no-fund
done
with npm install --no-audit --no-fund --no-package-lock
