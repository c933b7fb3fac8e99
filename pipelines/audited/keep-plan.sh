# shellcheck shell=bash
printf '%s\n' "{{ nodes.plan.output | tojson(indent=2) }}" >"./{{ folder }}/plan.json"
