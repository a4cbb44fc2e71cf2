mcp_sources = files(
  'answers.c',
  'briefing.c',
  'changes.c',
  'commands.c',
  'files.c',
  'jobs.c',
  'outbox.c',
  'rpc.c',
  'server.c',
  'tools.c',
)
