suites += [
  {'name': 'kit', 'sources': files('dlpack.c', 'print.c')},
  {'name': 'graph', 'sources': files('graph.c', '../core/fixture.c')},
]

suites += {
  'name': 'effects',
  'sources': [files('effects.c'), draw_sources],
  'dependencies': [internal, declare_dependency(include_directories: command_include)],
}
