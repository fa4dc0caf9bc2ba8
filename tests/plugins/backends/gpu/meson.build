if has_opencl
  suites += {'name': 'opencl', 'sources': files('kernels.c', 'opencl.c', 'opencl_cache.c'), 'depends': keyway_command}
endif

# The doubles are written against NVIDIA's headers, and are empty without them.
nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: false)
toolkit_args = nvcc.found() ? ['-isystem', import('fs').parent(nvcc.full_path()) / '..' / 'include'] : []
toolkit_version = cc.get_define('CUDA_VERSION', prefix: '#if __has_include(<cuda.h>)\n#include <cuda.h>\n#endif', args: toolkit_args)
cublas_soname = 'libcublas.so.' + toolkit_version.substring(0, 2)
cuda_doubles = []
foreach name, source : {'libcuda.so.1': 'driver_double.c', cublas_soname: 'cublas_double.c'}
  cuda_doubles += shared_module(
    import('fs').stem(source),
    source,
    name_prefix: '',
    c_args: toolkit_args,
    link_args: '-Wl,-soname,' + name,
    override_options: ['optimization=0'],
    build_by_default: false,
  )
endforeach

suites += {
  'name': 'cuda',
  'sources': files('cuda.c', 'nvrtc.c') + cuda_compiler,
  'dependencies': [gpu, declare_dependency(include_directories: cuda_include)],
  'depends': cuda_doubles,
}
