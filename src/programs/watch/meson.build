watch_sources = files(
  'command.c',
  'feed.c',
  'screen.c',
  'status.c',
)
