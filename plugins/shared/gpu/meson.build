# The kernels and the planner that the OpenCL and CUDA plugins share. Each links its own copy.
gpu_texts = custom_target(
  input: files(
    '../arithmetic/complex.h',
    '../arithmetic/integer.h',
    '../arithmetic/real.h',
    'kernels/arg_reduce.cl',
    'kernels/attention.cl',
    'kernels/batch_norm.cl',
    'kernels/complex.cl',
    'kernels/copy.cl',
    'kernels/cuda.cl',
    'kernels/elements.cl',
    'kernels/folds.cl',
    'kernels/lanes.cl',
    'kernels/map.cl',
    'kernels/matmul.cl',
    'kernels/norm.cl',
    'kernels/opencl.cl',
    'kernels/plan.h',
    'kernels/reduce.cl',
    'kernels/scan.cl',
    'kernels/scatter.cl',
    'kernels/sequence.cl',
    'kernels/softmax.cl',
    'kernels/sort.cl',
    'kernels/tiles.cl',
  ),
  output: 'texts.h',
  command: [find_program('../../../tools/generate/embed.py'), '@INPUT@'],
  capture: true,
)

gpu_sources = files(
  'expressions.c',
  'indexing.c',
  'job.c',
  'map.c',
  'norms.c',
  'products.c',
  'programs.c',
  'reductions.c',
  'serve.c',
  'source.c',
  'stream.c',
)

gpu = declare_dependency(
  link_with: static_library(
    'gpu',
    gpu_sources + gpu_texts,
    dependencies: plugin_api,
    gnu_symbol_visibility: 'hidden',
    pic: true,
  ),
  include_directories: '.',
  dependencies: [internal, threads, dependency('dl')],
)
