client_sources = files(
  'call.c',
  'converse.c',
  'diff.c',
  'export.c',
  'export_batch.c',
  'start.c',
  'stop.c',
  'supervisor.c',
)
