# An evaluation: each task starts in an empty workspace, and nobody is asked anything.
#   cordon batch -p FILE tasks.jsonl
version: 1

task:
  name: evaluation
  must_touch: [the task's own files]
  never_touch: [the answers, other tasks]
  preflight: [[claude, --version]]

trust: generated
workspace: {mode: empty}
approvals: {enabled: false}

model:
  provider: anthropic

agent:
  kind: claude
  # A check that the agent cannot edit, in a fresh sandbox that gets only these files:
  # judge: {artifacts: [answer.txt], argv: [grep, -qx, "42", answer.txt]}

limits:
  timeout: 15m
  turns: 30
