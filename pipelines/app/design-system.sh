# shellcheck shell=bash
# Writes the design tokens, which all follow from one colour.
set -e
accent="{{ colour }}"
[[ $accent =~ ^#[0-9a-fA-F]{6}$ ]] || { echo "colour must be written like #2563eb" >&2; exit 1; }
# Text on the accent is black or white, by the accent's brightness.
brightness=$(printf '%d %d %d' "0x${accent:1:2}" "0x${accent:3:2}" "0x${accent:5:2}" | awk '{ print int($1 * 0.299 + $2 * 0.587 + $3 * 0.114) }')
on_accent='#ffffff'
[ "$brightness" -lt 150 ] || on_accent='#000000'

mkdir -p design-system
cat >design-system/tokens.css.part <<TOKENS
:root {
  color-scheme: light dark;
  --accent: $accent;
  --on-accent: $on_accent;
  --background: light-dark(#ffffff, #111318);
  --surface: color-mix(in srgb, var(--accent) 6%, var(--background));
  --text: light-dark(#1a1d23, #e8eaee);
  --muted: light-dark(#5b6270, #a0a7b4);
  --border: light-dark(#d5d9e0, #333a46);
  --danger: light-dark(#b91c1c, #f87171);
  --font: system-ui, sans-serif;
  --text-small: 0.875rem;
  --text-body: 1rem;
  --text-title: 1.5rem;
  --space-1: 0.25rem;
  --space-2: 0.5rem;
  --space-3: 1rem;
  --space-4: 2rem;
  --radius: 0.5rem;
}
TOKENS
mv design-system/tokens.css.part design-system/tokens.css
