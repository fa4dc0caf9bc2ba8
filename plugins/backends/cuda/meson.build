# It needs no toolkit to build: api.h declares the little that it uses, and the libraries are opened at first use.
cuda_compiler = files('compiler.c')
cuda_include = include_directories('.')
plugins += {
  'name': 'cuda',
  'sources': cuda_compiler + files('batches.c', 'blas.c', 'devices.c', 'kernels.c', 'linear.c', 'plugin.c', 'runtime.c', 'uploads.c'),
  'dependencies': gpu,
}
