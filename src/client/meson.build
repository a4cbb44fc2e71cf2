client_sources = files(
  'call.c',
  'converse.c',
  'export.c',
)
