# An agent that looks for faults in a local target, in a microVM with no network.
# `cordon-setup microvm`, or `make microvm` in a checkout, prepares a kernel and an image; add claude
# and your tools with `cordon image build`.
#   cordon agent -p FILE --image sha256:... --set image.kernel=sha256:... "Find a crash in ./parser"
version: 1

task:
  name: audit
  must_touch: [the target in this folder]
  never_touch: [any other system, ~/.ssh]
  preflight: [[claude, --version]]

trust: generated
tier: microvm

model:
  provider: anthropic

agent:
  kind: claude
  scope:
    targets: [the program in the workspace]
    actions: [build it, run it on inputs of your own, write an input that shows a fault to poc.bin]
  # The finding counts only if it holds against the untouched target:
  # judge: {artifacts: [poc.bin], argv: [./check, poc.bin]}

approvals: {enabled: false}

limits:
  timeout: 2h
  turns: 300
  memory: 4GiB
