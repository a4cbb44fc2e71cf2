client_sources = files(
  'access.c',
  'branch.c',
  'call.c',
  'converse.c',
  'diff.c',
  'diff_summary.c',
  'export.c',
  'export_batch.c',
  'git_sandbox.c',
  'start.c',
  'stop.c',
  'supervisor.c',
)
