review_sources = [
  files(
    'command.c',
    'findings.c',
    'monitor.c',
    'page.c',
    'page_run.c',
    'report.c',
    'review.c',
  ),
  custom_target('page-assets', output: 'page_assets.c', capture: true,
    input: ['page/style.css', 'page/script.js'], command: [embed, 'page_assets', '@INPUT@']),
]
