review_sources = files(
  'command.c',
  'report.c',
  'review.c',
)
