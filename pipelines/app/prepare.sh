# shellcheck shell=bash
# Makes the draft's folder, and prints the documents, which the writer cannot reach from inside it.
set -e
mkdir -p .app-draft
for document in plan/plan.md plan/schema.md plan/api.md design-system/tokens.css; do
  text=$(cat "$document")
  printf '<document name="%s">\n%s\n</document>\n\n' "$document" "$text"
done
