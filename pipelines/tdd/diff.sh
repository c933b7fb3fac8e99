# shellcheck shell=bash
# All that the squash would commit.
git diff --no-color --no-ext-diff --stat --patch "{{ base }}" HEAD -- :/ ":(exclude){{ plan }}"
