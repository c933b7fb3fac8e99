# shellcheck shell=bash
# All that the squash would commit, whether or not a safety commit holds it.
git add -A && git diff --cached --no-color --no-ext-diff --stat --patch "{{ base }}" -- :/ ":(exclude){{ plan }}"
