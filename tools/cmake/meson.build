to_includedir = []
foreach _ : get_option('libdir').split('/')
  to_includedir += '..'
endforeach
to_includedir += get_option('includedir')

foreach name : ['KeywayConfig.cmake', 'KeywayConfigVersion.cmake']
  configure_file(
    input: name + '.in',
    output: name,
    configuration: {'VERSION': meson.project_version(), 'MAJOR': abi_major, 'FROM_LIBDIR_TO_INCLUDEDIR': join_paths(to_includedir)},
    format: 'cmake@',
    install_dir: install_dirs['libdir'] / 'cmake/Keyway',
  )
endforeach
