plugins += {
  'name': 'hooks',
  'sources': files('aliasing.c', 'flatten.c', 'inner.c', 'modes.c', 'overrides.c', 'plugin.c', 'stages.c', 'subclass.c'),
  'dependencies': threads,
}
