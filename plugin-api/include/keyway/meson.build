# With the wrappers of internal operators, which the installed ops.h lacks.
ops_h = custom_target(input: schemas + other_schemas, output: 'ops.h', command: [generate_wrappers, 'header', '@INPUT@'], capture: true)

configure_file(input: 'version.h.in', output: 'version.h', configuration: {'MAJOR': abi_major, 'MINOR': abi_minor}, install_dir: header_dir)
configure_file(input: '../../aten/expressions.def', output: 'expressions.def', copy: true, install_dir: header_dir)
