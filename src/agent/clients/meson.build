agent_clients_sources = files(
  'client.c',
  'scope.c',

  'claude.c',
)
