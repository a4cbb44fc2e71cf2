serve_sources = files(
  'command.c',
  'guest.c',
  'materials.c',
  'relay.c',
)
