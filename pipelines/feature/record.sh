# shellcheck shell=bash
# Prints a round of the debate, and adds it to the run's transcript.
tee -a "$ORCHESTRA_RUN_DIR/debate.md" <<ROUND
## Round {{ nodes.propose.visits }}

Proposer: {{ proposal | tojson }}

Critic: {{ nodes.criticise.output.objections | tojson }}

Judge: {{ nodes.judge.output | tojson }}

ROUND
