suites += {
  'name': 'properties',
  'sources': files('agreement.c', 'draw.c', 'program.c', 'stack.c', '../vendor/fixture.c'),
  'depends': vendor_modules,
}
