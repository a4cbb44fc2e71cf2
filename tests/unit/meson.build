unit_tests = files(
  'test_base.c',
  'test_broker.c',
  'test_commands.c',
  'test_egress.c',
  'test_fuzz.c',
  'test_git.c',
  'test_helper.c',
  'test_limits.c',
  'test_mirror.c',
  'test_network.c',
  'test_paths.c',
  'test_policy.c',
  'test_record.c',
  'test_redact.c',
  'test_rules.c',
  'test_runtimes.c',
  'test_screen.c',
  'test_wire.c',
)

executable('unit-tests', 'main.c', '../../src/bridge/mirror.c', unit_tests, fuzz_targets,
  include_directories: src, link_with: fuzzed, link_args: fuzz_stand_ins,
  dependencies: [fuzzed_libraries, dependency('cmocka', required: false, disabler: true)])
