# shellcheck shell=bash
# Makes the next attempt's staging folder, and prints the attempt's path. It starts from a copy of the
# attempt before it or, for a step's first, of the work that was promoted last.
set -e
steps="./{{ folder }}/steps" from="{{ attempt | default('') }}" number=1
if [ -n "$from" ]; then
  from=$from/staging
elif [ -f "$steps/promoted.txt" ]; then
  while read -r step; do [ ! -d "$steps/$step/committed" ] || from=$steps/$step/committed; done <"$steps/promoted.txt"
fi
while [ -e "$steps/{{ item.id }}/attempt_$number" ]; do number=$((number + 1)); done

new="$steps/{{ item.id }}/attempt_$number"
mkdir -p "$new/staging"
[ -z "$from" ] || cp -pR "$from/." "$new/staging"
[[ $from != */committed ]] || rm -f "$new/staging/manifest.json"
rm -rf "$new/staging/artifacts"
mkdir "$new/staging/artifacts"
echo "${new#./}"
