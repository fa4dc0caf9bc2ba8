suites += {
  'name': 'layers',
  'sources': files('bits.c', 'configuration.c', 'named.c', 'zerotensor.c'),
  'depends': keyway_command,
}
