# Claude Code at your terminal, on a private copy, with its key outside:
#   cordon code claude -p FILE
#   cordon diff last --patch && cordon export last
version: 1

task:
  name: claude
  must_touch: [this repository]
  never_touch: [~/.ssh, production data]

trust: generated
workspace: {mode: staged}
home: claude     # one home for all your projects, in place of one for each

model:
  provider: anthropic

# network:
#   allow: [{to: mirror.example, reason: packages}]

env: {CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"}

limits:
  timeout: 12h
  tmp: 4GiB
