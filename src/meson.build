seccomp_compile = executable('seccomp-compile', 'confine/seccomp_compile.c',
  include_directories: src, dependencies: dependency('libseccomp', native: true), native: true)
seccomp_filters = custom_target('seccomp-filters', output: 'filters.c', capture: true,
  command: [seccomp_compile, host_machine.cpu_family()])

embed = find_program('../scripts/embed-templates.py')
templates = custom_target('templates', output: 'templates.c', capture: true,
  input: ['../examples/default.yaml', '../examples/ci.yaml', '../examples/scratch.yaml',
    '../examples/gateway.yaml', '../examples/claude.yaml', '../examples/agent.yaml',
    '../examples/eval.yaml', '../examples/audit.yaml', '../examples/engagement.yaml'],
  command: [embed, 'templates', '@INPUT@'])

# What needs no library but the C library, and so can go into cordon-init.
common = static_library('common', seccomp_filters, files(
  'base/account.c',
  'base/address.c',
  'base/arena.c',
  'base/buf.c',
  'base/cursor.c',
  'base/digest.c',
  'base/error.c',
  'base/file.c',
  'base/stderr_tail.c',
  'base/owners.c',
  'base/path.c',
  'base/pattern.c',
  'base/text.c',
  'base/tracker/tracker.c',
  'base/tracker/nodes.c',
  'base/tree.c',
  'base/trees.c',
  'base/units.c',
  'base/walk.c',
  'confine/restrict.c',
  'wire/bundle_pack.c',
  'wire/bundle_unpack.c',
  'wire/channel.c',
  'wire/control.c',
  'wire/stream_input.c',
  'wire/streams.c',
  'wire/message.c',
  'wire/peers.c',
  'wire/sync_apply.c',
  'wire/sync_reach.c',
  'wire/sync_send.c',
  'wire/sync_setup.c',
  'wire/tunnel.c',
), include_directories: src, pic: true)

subdir('policy')
subdir('attestation')
subdir('record')
subdir('compose')
subdir('confine')
subdir('rules')
subdir('runtime')
subdir('workspace')
subdir('admission')
subdir('providers')
subdir('credentials')
subdir('stdio')
subdir('net')
subdir('control')
subdir('sandbox')
subdir('client')
subdir('mcp')
subdir('agent/clients')
subdir('agent')
subdir('document')
subdir('cli')
subdir('programs/batch')
subdir('programs/doctor')
subdir('programs/review')
subdir('programs/serve')
subdir('programs/spec')
subdir('programs/tools')
subdir('programs/verify')
subdir('programs/code')
subdir('programs/watch')

# A microVM's cordon-init builds the same jail, and takes none of the libraries.
jail = static_library('jail', jail_sources, include_directories: src, pic: true)

core = static_library('core', policy_sources, record_sources, confine_sources, rules_sources,
  runtime_sources, workspace_sources, admission_sources, providers_sources, credentials_sources,
  stdio_sources, net_sources, control_sources, sandbox_sources, agent_clients_sources, client_sources,
  attestation_sources, files(
  'base/base64.c',
  'base/confirm.c',
  'base/coroutine.c',
  'base/decimal.c',
  'base/interrupt.c',
  'base/json.c',
  'base/json_line.c',
  'base/json_struct.c',
  'base/loop.c',
  'base/programs.c',
  'base/read_ahead.c',
  'base/tool.c',
  'record/variables.c',
  'rootfs/admit.c',
  'rootfs/catalog.c',
  'rootfs/digest.c',
  'rootfs/known_digest.c',
  'rootfs/kernel.c',
  'rootfs/part.c',
  'rootfs/seal.c',
  'wire/broker.c',
  'wire/reader.c',
  'wire/helper.c',
  'wire/host.c',
  'wire/parser.c',
), include_directories: src, link_with: jail, dependencies: libraries, pic: true)

cli = static_library('cli', templates, cli_sources, compose_sources,
  include_directories: src, dependencies: libraries, pic: true)

# The code of cordon-tools. It is a library of its own so that cordon cannot link any of it.
tools = static_library('tools', mcp_sources, agent_sources, document_sources, batch_sources,
  code_sources, doctor_sources, review_sources, spec_sources, tools_sources, verify_sources,
  serve_sources, watch_sources,
  include_directories: src, dependencies: libraries, pic: true)

subdir('programs/image')
subdir('programs/broker')
subdir('programs/init')

bridge_sources = files('programs/bridge/copy.c', 'programs/bridge/main.c',
  'programs/bridge/sync.c', 'programs/bridge/runsc.c')

parsers = static_library('parsers', files(
  'programs/parser/answer.c',
  'programs/parser/events.c',
  'programs/parser/git_index.c',
  'programs/parser/shell.c',
  'programs/parser/shell_word.c',
), include_directories: src, dependencies: libraries, pic: true)

attest = static_library('attest', files(
  'programs/attest/certificates.c',
  'programs/attest/examine.c',
  'programs/attest/report.c',
), include_directories: src, dependencies: [libraries, dependency('libcrypto')], pic: true)

egress = static_library('egress', files(
  'programs/egress/carry.c',
  'programs/egress/connection.c',
  'programs/egress/dial.c',
  'programs/egress/flow.c',
  'programs/egress/greet.c',
  'programs/egress/http.c',
  'programs/egress/inspect.c',
  'programs/egress/socks.c',
  'programs/egress/tls.c',
), include_directories: src, dependencies: libevent, pic: true)
