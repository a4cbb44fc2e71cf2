credentials_sources = files(
  'anthropic.c',
  'aws.c',
  'credentials.c',
  'delivery.c',
  'google.c',
  'reader.c',
  'token_cache.c',
)
