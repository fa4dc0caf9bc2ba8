# Only the headers are needed here: the ICD loader is opened at first use.
has_opencl = cc.has_header('CL/cl.h')
if has_opencl
  plugins += {'name': 'opencl', 'sources': files('devices.c', 'kernels.c', 'plugin.c', 'runtime.c'), 'dependencies': gpu}
endif
