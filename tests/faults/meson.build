# The programs with a protection switched off by the linker, so that their own source has no switch.
wrapped = ['cgroup_remove', 'cgroups_create', 'cgroups_limit_pids', 'close_range', 'decide_net',
  'environment_fill_view', 'environment_for_command', 'jail_begin',
  'landlock_confine', 'live_release', 'restrict_power', 'mount', 'netns_enter', 'plan_make',
  'runtime_of', 'sandbox_run', 'sweep', 'unshare', 'why_held']
wraps = []
foreach name : wrapped
  wraps += '-Wl,--wrap=' + name
endforeach

faulty_tools = executable('cordon-tools', 'supervisor.c', '../../src/programs/tools/main.c',
  include_directories: src, link_with: [tools, cli, core, common], dependencies: libraries,
  link_args: wraps, build_by_default: false)

faulty_broker = executable('cordon-broker', 'broker.c', objects: broker.extract_all_objects(recursive: false),
  include_directories: src, link_with: [broker_parsers, egress, core, common],
  dependencies: broker_libraries, build_by_default: false,
  link_args: '-Wl,--wrap=provider_admit,--wrap=vet_body,--wrap=secrets_overwrite')

# The real one, until it finds a script to follow.
faulty_init = executable('cordon-init', 'init.c', include_directories: src, link_whole: init,
  link_with: [jail, common], pie: sanitized, build_by_default: false,
  link_args: (sanitized ? [] : ['-static-pie']) +
    '-Wl,--wrap=followed_send,--wrap=jobs_start,--wrap=command_start,--wrap=network_start' +
    '-Wl,--wrap=sink_open,--wrap=tunnel_init')

attesting = executable('attesting', 'attesting.c', include_directories: src,
  link_with: [core, common], dependencies: libraries, build_by_default: false)

alias_target('faults', faulty_tools, faulty_broker, faulty_init, attesting)
