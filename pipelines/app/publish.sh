# shellcheck shell=bash
# Writes the reply under another name, without any code fence around it, and then moves it into place.
set -e
target="./{{ file }}"
mkdir -p "${target%/*}"
awk 'NR == 1 && /^```(markdown|md|html)?$/ { fenced = 1; next } held { print last } { last = $0; held = 1 } END { if (!fenced || last != "```") print last }' \
  <<<"{{ nodes.write.response | trim }}" >"$target.part"
mv "$target.part" "$target"
