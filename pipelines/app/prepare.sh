# shellcheck shell=bash
# Makes the draft's folder, and prints the documents, which the writer cannot reach from inside it.
set -e
if [ -e app ]; then echo 'app/ is there, but lacks shared/, client/ or server/; move it away to have it built' >&2; exit 1; fi
mkdir -p .app-draft
for document in plan/plan.md plan/schema.md plan/api.md design-system/tokens.css; do
  printf '<document name="%s">\n%s\n</document>\n\n' "$document" "$(cat "$document")"
done
