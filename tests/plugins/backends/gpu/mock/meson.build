# With this folder of the build and compiler/ on LD_LIBRARY_PATH, the device `cuda` runs on the host.
# The mocks of the driver and of cuBLAS are written against NVIDIA's headers, and are empty without them.
nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: false)
toolkit_args = nvcc.found() ? ['-isystem', import('fs').parent(nvcc.full_path()) / '..' / 'include'] : []
toolkit_version = cc.get_define('CUDA_VERSION', prefix: '#if __has_include(<cuda.h>)\n#include <cuda.h>\n#endif', args: toolkit_args)
toolkit_major = toolkit_version == '' ? '12' : toolkit_version.substring(0, 2)

mock_needs = [gpu.partial_dependency(includes: true), plugin_api, threads, cc.find_library('m')]
cuda_mocks = [
  shared_library('cuda', 'driver_mock.c', 'fibers.c', soversion: '1', c_args: toolkit_args, dependencies: [mock_needs, dependency('dl')], build_by_default: false),
]
foreach name : ['cublas', 'cublasLt']
  cuda_mocks += shared_library(name, 'cublas_mock.c', soversion: toolkit_major, c_args: toolkit_args, link_with: cuda_mocks[0], dependencies: mock_needs, build_by_default: false)
endforeach

subdir('compiler')
