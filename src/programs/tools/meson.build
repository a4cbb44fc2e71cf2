tools_sources = files(
  'agent.c',
  'check.c',
  'claude_settings.c',
  'draft.c',
  'explain.c',
  'explain_exec.c',
  'explain_net.c',
  'from_srt.c',
  'gc.c',
  'init.c',
  'mcp.c',
)
