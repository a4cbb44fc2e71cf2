# An authorised test of one range of addresses, from a microVM. Put in your own range and dates.
# `cordon-setup microvm`, or `make microvm` in a checkout, prepares a kernel and an image; add claude
# and your tools with `cordon image build`.
#   cordon agent -p FILE --image sha256:... --set image.kernel=sha256:... "List the open services"
version: 1

task:
  name: engagement
  must_touch: [192.0.2.0/24]
  never_touch: [192.0.2.9, anything outside the range]
  preflight: [[claude, --version]]

trust: generated
tier: microvm

model:
  provider: anthropic

network:
  allow:
    # Add `until: DATE`, so that the grant ends with the authorisation.
    - {to: "192.0.2.0/24:1-1024", raw: true, reason: the signed statement of work}
  deny: [192.0.2.9]
  max_rate: 50

agent:
  kind: claude
  scope:
    targets: [192.0.2.0/24]
    actions: ["find open ports and versions, through the proxy in $CORDON_SOCKS"]
    out_of_scope: [192.0.2.9, anything that could disturb a service]

limits:
  timeout: 2h
  turns: 200
