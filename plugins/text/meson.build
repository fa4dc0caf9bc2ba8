pcre2 = dependency('libpcre2-8', version: '>=10.40', required: false)
utf8proc = dependency('libutf8proc', required: false)
text_sources = files(
  'embed.c',
  'generate.c',
  'model.c',
  'plugin.c',
  'prompt.c',
  'sample.c',
  'stream.c',
  'tokenizer/decode.c',
  'tokenizer/encode.c',
  'tokenizer/models.c',
  'tokenizer/read.c',
  'tokenizer/read_model.c',
  'tokenizer/read_steps.c',
  'tokenizer/rewrite.c',
  'tokenizer/trie.c',
)
text_dependencies = [jansson, threads, pcre2, utf8proc, cc.find_library('resolv')] # The last decodes base64.
has_text = pcre2.found() and utf8proc.found()

if has_text
  plugins += {'name': 'text', 'sources': text_sources, 'dependencies': text_dependencies}
endif
