run_model_example = executable('run_model', 'run_model.c', dependencies: keyway)
count_flops_example = executable('count_flops', 'count_flops.c', dependencies: keyway)
pagerank_example = executable('pagerank', 'pagerank.c', dependencies: keyway)
per_sample_example = executable('per_sample_gradients', 'per_sample_gradients.c', dependencies: keyway)
data_parallel_example = executable('data_parallel', 'data_parallel.c', dependencies: keyway)
train_digits_example = executable('train_digits', 'train_digits.c', dependencies: keyway)
executable('fine_tune', 'fine_tune.c', dependencies: keyway)
executable('generate', 'generate.c', dependencies: keyway)

# The manual's examples run in a copy of this folder, so it is installed as source.
install_subdir(
  meson.current_source_dir(),
  install_dir: example_dir,
  strip_directory: true,
  exclude_files: 'meson.build',
  exclude_directories: ['npu/build', 'sim/build', 'tiled/build'],
)
