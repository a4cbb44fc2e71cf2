code_sources = files(
  'command.c',
  'logins.c',
)
