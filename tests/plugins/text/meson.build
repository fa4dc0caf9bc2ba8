# tests/tools/export compares with real tokenizers and models.
if has_text
  suites += {'name': 'text', 'sources': files('text.c', '../formats/builder.c'), 'dependencies': [jansson, libzip], 'depends': keyway_command}
endif
