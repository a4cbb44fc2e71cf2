record_sources = files(
  'audit.c',
  'batches.c',
  'capture.c',
  'redact.c',
  'result.c',
  'store.c',
  'summary.c',
)
