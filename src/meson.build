seccomp_compile = executable('seccomp-compile', 'confine/seccomp_compile.c',
  include_directories: src, dependencies: dependency('libseccomp', native: true), native: true)
seccomp_filters = custom_target('seccomp-filters', output: 'filters.c', capture: true,
  command: [seccomp_compile, host_machine.cpu_family()])

templates = custom_target('templates', output: 'templates.c', capture: true,
  input: ['../examples/default.yaml', '../examples/ci.yaml', '../examples/scratch.yaml',
    '../examples/gateway.yaml', '../examples/claude.yaml', '../examples/agent.yaml',
    '../examples/eval.yaml', '../examples/audit.yaml', '../examples/engagement.yaml'],
  command: [find_program('../scripts/embed-templates.py'), '@INPUT@'])

# What needs no library but the C library, and so can go into cordon-init.
common = static_library('common', seccomp_filters, files(
  'base/address.c',
  'base/arena.c',
  'base/buf.c',
  'base/error.c',
  'base/file.c',
  'base/last_words.c',
  'base/path.c',
  'base/pattern.c',
  'base/text.c',
  'base/tracker.c',
  'base/tracker_tree.c',
  'base/tree.c',
  'base/units.c',
  'base/walk.c',
  'confine/restrict.c',
  'wire/bundle_pack.c',
  'wire/bundle_unpack.c',
  'wire/channel.c',
  'wire/control.c',
  'wire/lane_input.c',
  'wire/lanes.c',
  'wire/message.c',
  'wire/mirror_apply.c',
  'wire/mirror_reach.c',
  'wire/mirror_send.c',
  'wire/mirror_setup.c',
  'wire/tunnel.c',
), include_directories: src, pic: true)

subdir('policy')
subdir('confine')
subdir('workspace')
subdir('gateway')
subdir('mcp')
subdir('proof')
subdir('batch')
subdir('agent')
subdir('record')
subdir('tier')
subdir('supervisor')
subdir('cli')

# A microVM's cordon-init builds the same jail, and takes none of the libraries.
jail = static_library('jail', jail_sources, include_directories: src, pic: true)

core = static_library('core', policy_sources, confine_sources, workspace_sources,
  gateway_sources, mcp_sources, proof_sources, agent_sources, record_sources, tier_sources,
  supervisor_sources, files(
  'base/base64.c',
  'base/confirm.c',
  'base/decimal.c',
  'base/interrupt.c',
  'base/json.c',
  'base/programs.c',
  'base/read_ahead.c',
  'base/tool.c',
  'rootfs/admit.c',
  'rootfs/catalog.c',
  'rootfs/digest.c',
  'rootfs/known_digest.c',
  'rootfs/kernel.c',
  'rootfs/seal.c',
  'wire/broker.c',
  'client/call.c',
  'client/converse.c',
  'client/export.c',
), include_directories: src, link_with: jail, dependencies: libraries, pic: true)

cli = static_library('cli', templates, batch_sources, cli_sources,
  include_directories: src, dependencies: libraries, pic: true)

subdir('image')
subdir('broker')

init = static_library('init', files(
  'init/command.c',
  'init/container.c',
  'init/dns.c',
  'init/files.c',
  'init/guest.c',
  'init/jobs.c',
  'init/keeper.c',
  'init/listeners.c',
  'init/main.c',
  'init/mirror.c',
  'init/mirror_changes.c',
  'init/network.c',
  'init/strays.c',
  'init/terminal.c',
  'init/vm.c',
  'init/vm_devices.c',
  'probe/files.c',
  'probe/kernel.c',
  'probe/loads.c',
  'probe/network.c',
  'probe/run.c',
), include_directories: src, pic: true)

bridge_sources = files('bridge/copy.c', 'bridge/main.c', 'bridge/mirror.c', 'bridge/runsc.c')

egress = static_library('egress', files(
  'egress/carry.c',
  'egress/connection.c',
  'egress/dial.c',
  'egress/flow.c',
  'egress/greet.c',
  'egress/http.c',
  'egress/inspect.c',
  'egress/socks.c',
  'egress/tls.c',
), include_directories: src, dependencies: libevent, pic: true)
