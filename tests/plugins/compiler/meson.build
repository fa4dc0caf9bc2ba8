npu_example = shared_library('npu', '../../../tools/examples/npu/npu.c', name_prefix: '', dependencies: keyway)

suites += {
  'name': 'compiler',
  'sources': files('eager.c', 'effects.c', 'entry.c', 'fixture.c', 'layers.c', 'npu.c', 'plans.c', 'quantize.c', 'tempting.c'),
  'depends': [npu_example, keyway_command],
}
