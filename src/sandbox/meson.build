sandbox_sources = files(
  'events.c',
  'finish.c',
  'frames.c',
  'launch.c',
  'limits.c',
  'main_command.c',
  'recover.c',
  'sandbox.c',
  'signals.c',
  'start_record.c',
  'unsafe_host.c',
  'watchdog.c',
)
