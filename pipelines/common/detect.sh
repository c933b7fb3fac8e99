# shellcheck shell=bash
# Prints the project's check commands as JSON. Fails if there is no test command.
manifest='' tests='' linter='' types='' scan=''
has() { command -v "$1" >/dev/null; }
has_script() { grep -q "\"$1\" *:" package.json; }

if [ -f Cargo.toml ]; then
  # A root package would otherwise be checked without the workspace's other members.
  all=$(grep -q '^\[workspace' Cargo.toml && echo ' --workspace')
  manifest=Cargo.toml tests="cargo test$all" types="cargo check$all --all-targets"
  cargo clippy --version >/dev/null 2>&1 && linter="cargo clippy$all --all-targets"
  has cargo-audit && scan='cargo audit'
elif [ -f go.mod ]; then
  manifest=go.mod tests='go test ./...' types='go build -o /dev/null ./...' linter='go vet ./...'
  has govulncheck && scan='govulncheck ./...'
elif [ -f package.json ]; then
  manifest=package.json
  has_script test && ! grep -q 'no test specified' package.json && tests='npm test'
  has_script lint && linter='npm run lint'
  [ -f tsconfig.json ] && types='npx --no-install tsc --noEmit'
  has_script typecheck && types='npm run typecheck'
  [ -f package-lock.json ] && scan='npm audit --audit-level=critical'
elif compgen -G '*.py' >/dev/null || [ -f pyproject.toml ] || [ -f setup.cfg ] || [ -f requirements.txt ]; then
  # With no caches, which would end up in a commit.
  if python3 -B -c 'import pytest' 2>/dev/null; then
    tests='python3 -B -m pytest -p no:cacheprovider'
  elif grep -qs unittest test*.py; then
    tests='python3 -B -m unittest discover'
  else
    # Discovery enters only packages, and before Python 3.12 it passes when it finds nothing.
    for file in */test*.py */tests/test*.py; do
      grep -qs unittest "$file" || continue
      tests='python3 -B -m unittest discover'
      [ -f "${file%/*}/__init__.py" ] && [ -f "${file%%/*}/__init__.py" ] && break
      case ${file%/*} in test | tests) tests+=" -s ${file%/*}" && break ;; *) tests='' ;; esac
    done
  fi
  has ruff && linter='ruff check --no-cache .'
  has mypy && grep -qs mypy pyproject.toml setup.cfg mypy.ini && types='mypy --cache-dir=/dev/null .'
  has bandit && scan='bandit -q -r -ll .'
fi

# usage: choose GIVEN GIVEN_AS_JSON DETECTED
choose() { case $1 in '') printf '"%s"' "$3" ;; none) printf '""' ;; *) printf '%s' "$2" ;; esac; }
chosen=$(choose "{{ test }}" "{{ test | tojson }}" "$tests")
[ "$chosen" != '""' ] || { echo 'no test command was found' >&2; exit 1; }
[ "$chosen" = "\"$tests\"" ] || manifest=''
printf '{"test": %s, "lint": %s, "typecheck": %s, "security": %s, "manifest": "%s"}\n' "$chosen" \
  "$(choose "{{ lint }}" "{{ lint | tojson }}" "$linter")" \
  "$(choose "{{ typecheck }}" "{{ typecheck | tojson }}" "$types")" \
  "$(choose "{{ security }}" "{{ security | tojson }}" "$scan")" "$manifest"
