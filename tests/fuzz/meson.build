fuzz_targets = files('attestation.c', 'batch.c', 'broker.c', 'compose.c', 'control.c', 'credentials.c', 'helpers.c',
  'image.c', 'inspector.c', 'launch.c', 'mcp.c', 'sync.c', 'names.c', 'parser.c', 'policy.c', 'proxy.c', 'record.c',
  'remote.c', 'requests.c', 'rules.c', 'scratch.c', 'support.c', 'terminal.c', 'toml.c', 'tunnel.c', 'unpack.c',
  'peers.c', 'values.c', 'wire.c', 'workspace.c')
fuzzed = [attest, image, tools, cli, broker_parsers, parsers, egress, init, core, common]
fuzzed_libraries = [libraries, image_libraries]
# See image.c and parser.c.
fuzz_stand_ins = '-Wl,--wrap=draft_unpack,--wrap=tool_capture,--wrap=parser_ask,--wrap=parser_send'

if get_option('fuzzer')
  executable('fuzzer', 'main.c', fuzz_targets, include_directories: src, link_with: fuzzed,
    dependencies: fuzzed_libraries, link_args: ['-fsanitize=fuzzer', fuzz_stand_ins])
endif
