admission_sources = files(
  'admission.c',
  'alerts.c',
  'approvals.c',
  'denials.c',
  'host_program.c',
  'ledger.c',
  'prompt.c',
)
