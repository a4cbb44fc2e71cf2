net_sources = files(
  'agent_commands.c',
  'broker.c',
  'broker_calls.c',
  'connections.c',
  'egress.c',
  'network.c',
  'publish.c',
  'unknown_hosts.c',
)
