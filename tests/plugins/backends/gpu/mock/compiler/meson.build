# Meson puts the folders of a test's libraries on its path, where this one would hide the real NVRTC. So it has its own.
nvrtc_mock = shared_library(
  'nvrtc',
  'nvrtc_mock.c',
  soversion: toolkit_major,
  c_args: '-DHOST_HEADER="@0@"'.format(meson.current_source_dir() / 'host_cuda.hpp'),
  build_by_default: false,
)
alias_target('cuda_mock', cuda_mocks, nvrtc_mock)
