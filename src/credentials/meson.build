credentials_sources = files(
  'broker_config.c',
  'delivery.c',
  'placeholders.c',
  'reader.c',
  'token_cache.c',
)
