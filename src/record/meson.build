record_sources = files(
  'audit.c',
  'batches.c',
  'capture.c',
  'last.c',
  'redact.c',
  'result.c',
  'shapes.c',
  'store.c',
  'summary.c',
)
