# shellcheck shell=bash
# A new worktree has none of the packages that npm keeps inside a project. Other tools fetch their own.
if [ ! -f package.json ] || [ -d node_modules ] || ! grep -qi 'dependencies" *:' package.json; then
  exit 0
elif [ -f package-lock.json ]; then
  npm ci --no-audit --no-fund
else
  npm install --no-audit --no-fund --no-package-lock
fi
