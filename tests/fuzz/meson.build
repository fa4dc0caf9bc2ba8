# libFuzzer targets. They link only in the build that tests/fuzz/run configures, with clang.
fuzz_args = ['-fsanitize=fuzzer', '-Wl,--wrap=mmap64,--wrap=munmap']
fuzz_args += '-no-pie' # Clang 14's sanitizer may crash at the start where the kernel places a program far from usual.

# The library's objects, for the parsers that it hides.
internals = static_library('internals', objects: libkeyway.extract_all_objects(recursive: false), build_by_default: false)
inside = declare_dependency(
  link_with: internals,
  compile_args: [loader_args, '-DKW_BUILDING_LIBRARY'],
  dependencies: [plugin_api, libm, threads, loader_dependencies],
)

# The plugin `formats`, linked in so that it is instrumented while the other plugins come from an ordinary build.
formats_inside = declare_dependency(
  link_with: static_library(
    'formats_inside',
    formats_sources,
    include_directories: '../../plugins/formats',
    dependencies: [keyway, formats_dependencies],
    build_by_default: false,
  ),
  dependencies: [keyway, formats_dependencies],
)

fuzzers = {
  'schema': [['schema.c'], inside],
  'config': [['config.c'], inside],
  'elf': [['elf.c'], inside],
  'tensors': [['tensors.c', 'json_mutator.c'], formats_inside],
  'pt2': [['pt2.c', 'json_mutator.c'], formats_inside],
  'cases': [['cases.c', 'json_mutator.c', case_sources], [keyway, internal, jansson]],
  'graphs': [['graphs.c', 'json_mutator.c', case_sources], [keyway, internal, jansson]],
}

if has_text
  text_inside = static_library(
    'text_inside',
    text_sources,
    include_directories: '../../plugins/text',
    dependencies: [keyway, shared, internal, text_dependencies],
    build_by_default: false,
  )
  fuzzers += {'tokenizer': [['tokenizer.c', 'json_mutator.c'], declare_dependency(link_with: text_inside, dependencies: keyway)]}
endif

fuzz_programs = []
foreach name, parts : fuzzers
  fuzz_programs += executable(
    'fuzz_' + name,
    'fuzz.c',
    parts[0],
    include_directories: ['../..', '../../tools/keyway'],
    dependencies: parts[1],
    link_args: fuzz_args,
    build_by_default: false,
  )
endforeach
alias_target('fuzzers', fuzz_programs, plugin_named['aten'], plugin_named['compiler'], plugin_named['cpu'], plugin_named['lazy'])
