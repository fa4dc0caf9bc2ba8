suites += {
  'name': 'layers',
  'sources': files('bits.c', 'named.c', 'switched_off.c', 'zerotensor.c'),
}
