document_sources = files(
  'document.c',
  'html.c',
  'markdown.c',
)
