control_sources = files(
  'gateway.c',
  'pipes.c',
  'reply.c',
  'request.c',
  'step.c',
)
