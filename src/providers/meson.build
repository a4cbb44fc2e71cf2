providers_sources = files(
  'credential.c',
  'provider.c',
  'search.c',

  'anthropic.c',
  'bedrock.c',
  'openai.c',
  'vertex.c',
)
