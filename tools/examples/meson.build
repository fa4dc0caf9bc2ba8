run_model_example = executable('run_model', 'run_model.c', dependencies: keyway)
