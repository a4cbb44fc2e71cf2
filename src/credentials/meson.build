credentials_sources = files(
  'anthropic.c',
  'aws.c',
  'broker_config.c',
  'credentials.c',
  'delivery.c',
  'google.c',
  'placeholders.c',
  'reader.c',
  'token_cache.c',
)
