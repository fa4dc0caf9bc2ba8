suites += {
  'name': 'core',
  'sources': files(
    'bind.c',
    'device.c',
    'dispatch.c',
    'fixture.c',
    'refusals.c',
    'schema.c',
    'scope.c',
    'table.c',
    'tensor.c',
  ),
}
