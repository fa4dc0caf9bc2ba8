# The ops.h that users get. The bridge to PyTorch is built against it in the build tree too.
custom_target(
  input: schemas + other_schemas,
  output: 'ops.h',
  command: [generate_wrappers, 'public-header', '@INPUT@'],
  capture: true,
  install: true,
  install_dir: header_dir,
)
