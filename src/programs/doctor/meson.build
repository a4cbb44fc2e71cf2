doctor_sources = files(
  'command.c',
  'container.c',
  'container_mounts.c',
  'findings.c',
  'prompt.c',
  'state.c',
  'trial.c',
  'trial_image.c',
  'writable.c',
)
