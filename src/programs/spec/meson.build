spec_sources = files(
  'agent.c',
  'command.c',
  'evidence.c',
  'grants.c',
  'host.c',
  'spec.c',
  'usage.c',
)
