# shellcheck shell=bash
# Prints the project's check commands as JSON. Fails if there is no test command.
tests='' linter='' types='' scan=''
has() { command -v "$1" >/dev/null; }
has_script() { grep -q "\"$1\" *:" package.json; }

if [ -f Cargo.toml ]; then
  # A root package would otherwise be checked without the workspace's other members.
  all=$(grep -q '^\[workspace' Cargo.toml && echo ' --workspace')
  tests="cargo test$all" types="cargo check$all --all-targets"
  cargo clippy --version >/dev/null 2>&1 && linter="cargo clippy$all --all-targets"
  has cargo-audit && scan='cargo audit'
elif [ -f go.mod ]; then
  tests='go test ./...' types='go build -o /dev/null ./...' linter='go vet ./...'
  has govulncheck && scan='govulncheck ./...'
elif [ -f package.json ]; then
  # As in install.sh. A workspace's member has its lockfile at the top of the repository.
  runner=npm tsc='npx --no-install tsc'
  for folder in ./ "$(git rev-parse --show-cdup 2>/dev/null)"; do
    [ -f "${folder}pnpm-lock.yaml" ] && runner=pnpm tsc='pnpm exec tsc' scan='pnpm audit --audit-level=critical' && break
    [ -f "${folder}yarn.lock" ] && runner=yarn tsc='yarn run tsc' && break
    [ -f package-lock.json ] && scan='npm audit --audit-level=critical' && break
  done
  has_script test && ! grep -q 'no test specified' package.json && tests="$runner test"
  has_script lint && linter="$runner run lint"
  [ -f tsconfig.json ] && types="$tsc --noEmit"
  has_script typecheck && types="$runner run typecheck"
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
  # After `pip install -e`, the tests would import the original checkout, and not the worktree.
  [ -n "$tests" ] && [ -d src ] && tests="PYTHONPATH=\$PWD/src\${PYTHONPATH:+:\$PYTHONPATH} $tests"
  has ruff && linter='ruff check --no-cache .'
  has mypy && grep -qs mypy pyproject.toml setup.cfg mypy.ini && types='mypy --cache-dir=/dev/null .'
  has bandit && scan='bandit -q -r -ll .'
fi

# usage: choose GIVEN GIVEN_AS_JSON DETECTED
choose() { case $1 in '') printf '"%s"' "$3" ;; none) printf '""' ;; *) printf '%s' "$2" ;; esac; }
chosen=$(choose "{{ test }}" "{{ test | tojson }}" "$tests")
[ "$chosen" != '""' ] || { echo 'no test command was found' >&2; exit 1; }

# Without its manifest, each of these tools runs the tests of an enclosing project.
given="{{ test }}" manifest=''
runs() { [[ ${given:-$tests} =~ (^|[^[:alnum:]_./-]|/bin/)($1)($|[^[:alnum:]_./=-]) ]]; }
runs 'npm|pnpm|yarn' && manifest+=', package.json'
runs cargo && manifest+=', Cargo.toml'
runs go && manifest+=', go.mod'

printf '{"test": %s, "lint": %s, "typecheck": %s, "security": %s, "manifest": "%s"}\n' "$chosen" \
  "$(choose "{{ lint }}" "{{ lint | tojson }}" "$linter")" \
  "$(choose "{{ typecheck }}" "{{ typecheck | tojson }}" "$types")" \
  "$(choose "{{ security }}" "{{ security | tojson }}" "$scan")" "${manifest#, }"
