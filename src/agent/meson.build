agent_sources = files(
  'agent.c',
  'claude.c',
  'judge.c',
  'subprocess.c',
  'suspicion.c',
  'transcript.c',
  'transcript_writer.c',
  'view.c',
)
