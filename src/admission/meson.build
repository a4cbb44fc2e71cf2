admission_sources = files(
  'alerts.c',
  'approvals.c',
  'denials.c',
  'ledger.c',
  'prompt.c',
)
