executable('unit-tests', fuzz_targets,
  files('main.c', 'test_base.c', 'test_egress.c', 'test_fuzz.c', 'test_git.c', 'test_network.c',
    'test_record.c', 'test_rules.c', 'test_screen.c', 'test_wire.c', 'test_mirror.c',
    'test_limits.c', 'test_helper.c', '../../src/bridge/mirror.c'),
  include_directories: src, link_with: fuzzed, link_args: fuzz_stand_ins,
  dependencies: [fuzzed_libraries, dependency('cmocka', required: false, disabler: true)])
