# Claude Code at your terminal, on a private copy, with its key outside:
#   cordon run -p FILE -- claude
#   cordon diff last --patch && cordon export last
# Its first-run screens want the internet, so skip them once, and then say yes to the placeholder key:
#   cordon run -p FILE -- sh -c 'echo {\"hasCompletedOnboarding\":true} >~/.claude.json'
version: 1

task:
  name: claude
  must_touch: [this repository]
  never_touch: [~/.ssh, production data]

trust: generated
home: claude     # its settings and history last between runs

model:
  provider: anthropic

# If claude is not installed below /usr, show it inside:
# mounts:
#   - {path: ~/.local/bin, reason: the launcher}
#   - {path: ~/.local/share/claude, reason: the client}

# network:
#   allow: [{to: mirror.example, reason: packages}]

env: {CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"}

limits:
  timeout: 12h
  tmp: 4GiB
