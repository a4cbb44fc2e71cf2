attestation_sources = files(
  'evidence.c',
  'gather.c',
  'stored.c',
  'verify.c',
)
