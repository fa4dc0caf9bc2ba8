if has_opencl
  suites += {'name': 'opencl', 'sources': files('kernels.c', 'opencl.c', 'opencl_cache.c'), 'depends': keyway_command}
endif

subdir('mock')

suites += {
  'name': 'cuda',
  'sources': files('cuda.c', 'nvrtc.c') + cuda_compiler,
  'dependencies': [gpu, declare_dependency(include_directories: cuda_include)],
  'c_args': '-DTOOLKIT_MAJOR="@0@"'.format(toolkit_major),
  'depends': [cuda_mocks, keyway_command],
}
