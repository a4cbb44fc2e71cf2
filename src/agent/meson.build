agent_sources = files(
  'agent.c',
  'events.c',
  'judge.c',
  'suspicion.c',
  'transcript.c',
  'transcript_writer.c',
  'view.c',
)
