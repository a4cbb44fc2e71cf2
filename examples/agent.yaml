# A coding agent that nobody attends, on a private copy:
#   cordon agent -p FILE "Fix the failing test"
#   cordon review last && cordon diff last --patch
version: 1

task:
  name: coding-agent
  must_touch: [this repository]
  never_touch: [~/.ssh, production data]
  preflight: [[claude, --version]]

trust: generated

model:
  provider: anthropic

# If claude is not installed below /usr, show it inside:
# mounts:
#   - {path: ~/.local/bin, reason: the launcher}
#   - {path: ~/.local/share/claude, reason: the client}

# A host that you allow must also be among the scope's targets:
# network:
#   allow: [{to: mirror.example, reason: packages}]

agent:
  kind: claude
  scope:
    targets: [the files of this repository]
    actions: [read and edit files, run the tests]

limits:
  timeout: 30m
  turns: 100
  tokens: 10000000
