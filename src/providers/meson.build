providers_sources = files(
  'credential.c',
  'provider.c',
  'search.c',

  'anthropic.c',
  'azure.c',
  'bedrock.c',
  'compatible.c',
  'gemini.c',
  'openai.c',
  'vertex.c',
)
