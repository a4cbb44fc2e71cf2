agent_clients_sources = files(
  'client.c',
  'common.c',
  'scope.c',

  'aider.c',
  'claude.c',
  'codex.c',
  'gemini.c',
  'opencode.c',
)
