sandbox_sources = files(
  'deadline.c',
  'launch.c',
  'main_command.c',
  'recover.c',
  'sandbox.c',
  'signals.c',
  'supervise.c',
  'unsafe_host.c',
  'watchdog.c',
)
