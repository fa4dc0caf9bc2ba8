# The plugin again, where the products of the first two instruction sets are plain C of the two wider ones' shape.
emulated_products = []
foreach isa : [0, 1]
  emulated_products += static_library(
    'products@0@'.format(isa),
    cpu_product_sources,
    c_args: cpu_loop_args + ['-DCPU_ISA=@0@'.format(isa), '-DCPU_EMULATED_LANES=@0@'.format(16 - 8 * isa), '-U__SSE2__', '-Wno-psabi'],
    include_directories: cpu_include,
    dependencies: [plugin_api, shared, sleef],
    gnu_symbol_visibility: 'hidden',
    override_options: ['optimization=0'],
    objects: [cpu_loops[isa].extract_objects(cpu_isa_sources), isa == 0 ? plugin_named['cpu'].extract_objects(cpu_sources) : []],
    pic: true,
    build_by_default: false,
  )
endforeach

suites += {
  'name': 'emulated',
  'sources': cpu_tests + files('start.c'),
  'dependencies': declare_dependency(
    link_whole: [emulated_products, cpu_loops[2]],
    include_directories: [cpu_include, '..'],
    dependencies: [cpu_dependencies, shared, internal],
  ),
}
