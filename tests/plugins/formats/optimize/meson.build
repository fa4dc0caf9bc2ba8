npu_example = shared_library('npu', '../../../../tools/examples/npu/npu.c', name_prefix: '', dependencies: keyway, build_by_default: false)

suites += {
  'name': 'optimize',
  'sources': files('entry.c', 'fixture.c', 'layers.c', 'npu.c', 'tempting.c'),
  'depends': [npu_example, keyway_command],
}
