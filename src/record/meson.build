record_sources = files(
  'audit.c',
  'batches.c',
  'capture.c',
  'last.c',
  'redact.c',
  'result.c',
  'store.c',
  'summary.c',
)
