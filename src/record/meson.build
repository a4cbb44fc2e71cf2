record_sources = files(
  'audit.c',
  'batches.c',
  'capture.c',
  'context.c',
  'last.c',
  'redact.c',
  'result.c',
  'runs.c',
  'secret_hash.c',
  'shapes.c',
  'store.c',
  'summary.c',
)
