agent_sources = files(
  'agent.c',
  'ask.c',
  'events.c',
  'judge.c',
  'judge_inputs.c',
  'monitor.c',
  'monitor_link.c',
  'suspicion.c',
  'tool_log.c',
  'transcript.c',
  'transcript_writer.c',
  'view.c',
)
