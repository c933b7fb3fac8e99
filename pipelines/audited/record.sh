# shellcheck shell=bash
# Keeps what the reflector said beside what the rules made of it.
printf '%s\n' "{{ {'reflector': reflection, 'confidence': confidence, 'decision': decision} | tojson(indent=2) }}" \
  >"./{{ attempt }}/reflection.json"
