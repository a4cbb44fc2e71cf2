stdio_sources = files(
  'console.c',
  'dialog.c',
  'observer.c',
  'pipe.c',
  'relay.c',
  'streams.c',
  'terminal_filter.c',
)
