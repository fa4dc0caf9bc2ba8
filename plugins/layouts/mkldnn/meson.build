# Only the headers are needed here: the library is opened at first use.
has_onednn = cc.has_header_symbol('dnnl.h', 'dnnl_use_scale')
if not has_onednn
  subdir_done()
endif

mkldnn_sources = files(
  'compatibility.c',
  'execute.c',
  'kernels.c',
  'layout.c',
  'overrides.c',
  'plugin.c',
)

plugins += {
  'name': 'mkldnn',
  'sources': [mkldnn_sources, schema_table.process(schema_dir / 'mkldnn.schemas')],
  'dependencies': [threads, dependency('dl'), openmp],
}
