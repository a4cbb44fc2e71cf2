stdio_sources = files(
  'console.c',
  'observer.c',
  'relay.c',
  'terminal_filter.c',
)
