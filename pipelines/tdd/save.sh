# shellcheck shell=bash
# A safety commit. It is squashed later, and the project's hooks run then.
set -e
git add -A
git diff --cached --quiet || git commit -q --no-verify --no-gpg-sign -m "Safety commit: {{ item.kind }}"
