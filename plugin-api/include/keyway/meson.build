header_dir = install_dirs['includedir'] / 'keyway'

ops_h = custom_target(
  input: schemas + other_schemas,
  output: 'ops.h',
  command: [generate_wrappers, 'header', '@INPUT@'],
  capture: true,
  install: true,
  install_dir: header_dir,
)

configure_file(input: '../../aten/expressions.def', output: 'expressions.def', copy: true, install_dir: header_dir)
