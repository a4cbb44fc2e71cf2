spec_sources = files(
  'command.c',
  'evidence.c',
  'grants.c',
  'spec.c',
  'usage.c',
)
