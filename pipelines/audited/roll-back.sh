# shellcheck shell=bash
# No file of the plan that failed is left for the next one to lean on.
steps="./{{ folder }}/steps"
chmod -R u+w "$steps"
rm -rf "$steps"
