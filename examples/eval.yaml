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
  # A check that the agent cannot edit, in a fresh sandbox with files that it never sees:
  # judge: {files: hidden, artifacts: [answer.txt], argv: [cmp, answer.txt, expected.txt]}

limits:
  timeout: 15m
  turns: 30
