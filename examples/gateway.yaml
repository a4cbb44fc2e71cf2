# A long-lived sandbox for an agent that runs elsewhere, with approvals and a budget.
# Try it with: cordon explain exec -p gateway.yaml -- git push origin main
version: 1
trust: reviewed

workspace:
  mode: staged

commands:
  timeout: 5m
  rules:
    - {argv: [refund], capability: refund, amount: {arg: 1}, target: {arg: 2}}
    - {argv: [make, deploy], capability: production}
    - {argv: [terraform], decision: deny, reason: infrastructure changes go through review}

capabilities:
  refund: {decision: allow, max_each: 50, max_total: 100, max_count: 10}
  production: {decision: ask, max_count: 1}
  external-write: {decision: ask, targets: [origin]}
  # A target covers all below it, so /tmp would cover a whole project that lies there.
  destructive: {decision: allow, targets: [build, node_modules]}
  unknown-host: {decision: ask}

approvals:
  timeout: 5m
