# Only the headers are needed here: the ICD loader is opened at first use.
if cc.has_header('CL/cl.h')
  plugins += {'name': 'opencl', 'sources': files('devices.c', 'kernels.c', 'plugin.c', 'runtime.c'), 'dependencies': gpu}
endif
