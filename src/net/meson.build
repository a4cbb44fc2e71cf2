net_sources = files(
  'agent_commands.c',
  'broker.c',
  'budget.c',
  'calls.c',
  'connection_log.c',
  'connections.c',
  'egress.c',
  'link.c',
  'network.c',
  'publish.c',
  'routes.c',
  'violations.c',
)
