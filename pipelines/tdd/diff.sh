# shellcheck shell=bash
git diff --no-color --no-ext-diff --stat --patch "{{ base }}" HEAD -- :/ ":(exclude){{ plan }}"
