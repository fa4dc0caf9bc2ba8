# Each folder adds rows to `plugins`: a name, sources, and optionally dependencies, c_args, link_with and
# include_directories. They are all built here, so that the build tree has one plugin directory.
plugins = []

# Makes NAME.inc, the rows of {schema, tags} that a plugin defines, from NAME.schemas.
schema_dir = meson.project_source_root() / 'plugin-api/aten'
schema_table = generator(generate_wrappers, output: '@BASENAME@.inc', arguments: ['table', '@INPUT@'], capture: true)

subdir('shared')
subdir('aten')
subdir('formats')
subdir('compare')
subdir('compiler')
subdir('backends/cpu')
subdir('backends/fftw')
subdir('backends/lazy')
subdir('backends/meta')
subdir('backends/opencl')
subdir('backends/cuda')
subdir('layouts/sparse')
subdir('layouts/quantized')
subdir('layouts/nested')
subdir('layouts/mkldnn')
subdir('layers')
subdir('subclasses')
subdir('text')
subdir('training')
subdir('flex')
subdir('mpi')

plugin_modules = []
plugin_named = {}
foreach plugin : plugins
  # A shared library, unlike a module, must resolve every symbol when it is linked.
  plugin_modules += shared_library(
    plugin['name'],
    plugin['sources'],
    name_prefix: '',
    c_args: plugin.get('c_args', []),
    link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
    link_depends: 'exports.map',
    link_with: plugin.get('link_with', []),
    include_directories: plugin.get('include_directories', []),
    dependencies: [plugin.get('dependencies', []), shared, internal, keyway], # A plugin's own libraries come before libm.
    gnu_symbol_visibility: 'hidden',
    install: true,
    install_dir: install_dirs['libdir'] / 'keyway',
    install_rpath: '$ORIGIN/..',
  )
  plugin_named += {plugin['name']: plugin_modules[-1]}
endforeach
