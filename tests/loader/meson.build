# Each sample plugin is the same source under another name.
samples = []
foreach name : [
  'absent', 'adrift', 'definer', 'failing', 'good', 'implementer', 'needy', 'newer', 'plus1', 'plus2', 'plus3',
  'rival', 'unresolved',
]
  samples += shared_module(
    name,
    'sample.c',
    name_prefix: '',
    c_args: ['-DSAMPLE="@0@"'.format(name), '-DSAMPLE_' + name.to_upper()],
    dependencies: [keyway, threads],
    override_options: ['optimization=0'],
    build_by_default: false,
  )
endforeach

# A privileged process ignores a search path that is relative to the program.
host = executable('host', 'host.c', dependencies: keyway, build_rpath: meson.project_build_root(), build_by_default: false)

suites += {'name': 'loader', 'sources': files('config.c', 'plugins.c', 'process.c', 'trust.c'), 'depends': [samples, host]}
