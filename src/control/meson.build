control_sources = files(
  'gateway.c',
  'request.c',
  'request_end.c',
  'request_pipes.c',
  'scope.c',
)
