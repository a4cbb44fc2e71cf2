# What needs neither libcurl nor OpenSSL, and so can be tested and fuzzed alone.
broker_parsers = static_library('broker-parsers',
  files('body.c', 'cost.c', 'endpoints.c', 'hosted_tools.c', 'meter.c', 'override.c', 'pack.c',
    'vet.c', 'vet_gemini.c', 'vet_keys.c', 'scrub.c', 'secrets.c', 'target.c',
    'json/string.c', 'json/reader.c', 'json/value.c'),
  include_directories: src, dependencies: [libraries, dependency('yajl'), dependency('zlib')],
  pic: true)

broker_sources = files(
  'agent_command.c',
  'authority.c',
  'call.c',
  'call_end.c',
  'clients.c',
  'exchange.c',
  'forward.c',
  'google.c',
  'main.c',
  'reply.c',
  'sigv4.c',
  'state.c',
  'tokens.c',
  'upstream.c',
)
