cpu_sources = files(
  'convert.c',
  'empty.c',
  'fused/cat.c',
  'fused/flip.c',
  'fused/vector_norm.c',
  'gemm/blas.c',
  'gemm/convolution.c',
  'gemm/driver.c',
  'gemm/epilogue.c',
  'gemm/experts.c',
  'gemm/linear.c',
  'gemm/matmul.c',
  'gemm/weights.c',
  'lanes.c',
  'lapack/batch.c',
  'lapack/kernels.c',
  'map/complex128.c',
  'map/complex64.c',
  'map/formula.c',
  'map/map.c',
  'map/remainders.c',
  'map/rough.c',
  'map/tiles.c',
  'memory.c',
  'plugin.c',
  'primitives/reduce.c',
  'primitives/scan.c',
  'special/bessel.c',
  'special/gamma.c',
  'special/kernels.c',
  'special/normal.c',
  'special/table.c',
  'stage.c',
  'threads/governor.c',
  'threads/limit.c',
  'threads/team.c',
  'walk.c',
)

# The hot loops, which are compiled once for each instruction set. See cpu.h.
cpu_isa_sources = files(
  'convert_loops.c',
  'fused/channel_norms.c',
  'fused/ctc.c',
  'fused/distances.c',
  'fused/grid_sample.c',
  'fused/layer_norm.c',
  'fused/nonzero.c',
  'fused/norm_gradients.c',
  'fused/pad.c',
  'fused/pooling.c',
  'fused/pooling_indices.c',
  'fused/resample.c',
  'fused/rotate.c',
  'fused/softmax.c',
  'fused/uneven_pooling.c',
  'fused/weighted_rows.c',
  'map/activations.c',
  'map/bfloat16.c',
  'map/bool.c',
  'map/float32.c',
  'map/float64.c',
  'map/int32.c',
  'map/int64.c',
  'move_loops.c',
  'order/running.c',
  'order/search.c',
  'order/select.c',
  'order/sort.c',
  'primitives/float_folds.c',
  'primitives/folds.c',
  'primitives/gather.c',
  'primitives/sequences.c',
  'special/bits.c',
  'special/polynomials.c',
)

cpu_product_sources = files(
  'gemm/attention.c',
  'gemm/depthwise.c',
  'gemm/few_queries.c',
  'gemm/few_rows.c',
  'gemm/panels.c',
  'gemm/recurrent.c',
  'gemm/rounding.c',
  'gemm/streaming.c',
  'gemm/tiles/bfloat_pairs.c',
  'gemm/tiles/floats.c',
  'gemm/tiles/pairs.c',
  'gemm/tiles/quads.c',
  'gemm/tiles/vnni_pairs.c',
  'gemm/tiles/vnni_quads.c',
  'gemm/transposed.c',
  'gemm/unpacking.c',
  'gemm/windows.c',
  'gemm/winograd.c',
)

# The flags of each instruction set, in the order of cpu.h.
cpu_isas = [[]]
if host_machine.cpu_family() == 'x86_64'
  avx2 = ['-mavx2', '-mfma', '-mf16c', '-mprfchw']
  cpu_isas += [avx2, avx2 + ['-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl', '-mprefer-vector-width=512']]
endif

cpu_include = include_directories('.')
sleef = cc.find_library('sleefgnuabi', required: false)
# On Arm the compiler counts on vector functions to keep registers that SLEEF, as it is packaged, overwrites.
if not sleef.found() or host_machine.cpu_family() != 'x86_64'
  sleef = declare_dependency(compile_args: '-DNO_SLEEF')
endif
cpu_dependencies = [sleef, threads, dependency('dl'), openmp]

hwloc = dependency('hwloc', version: '>=2.5', required: false)
if hwloc.found()
  cpu_dependencies += declare_dependency(dependencies: hwloc, compile_args: '-DHAS_HWLOC')
endif

# Neither errno nor the floating-point exception flags are ever read, and keeping them stops vectorizing.
cpu_loop_args = ['-fno-math-errno', '-fno-trapping-math', '-fopenmp-simd']
if cc.get_id() == 'clang'
  # `omp simd` is only a hint, and one macro gives it to loops that call the C library too.
  cpu_loop_args += '-Wno-pass-failed'
endif
cpu_loop_options = get_option('optimization') == '2' ? ['optimization=3'] : []
if get_option('b_sanitize') != 'none'
  # Instrumenting an unrolled tile takes minutes.
  cpu_loop_options = ['optimization=0']
endif

# Only the tests choose another instruction set than this machine's best, so without them no other is instrumented.
instrumented_isa = -1
if get_option('b_sanitize') != 'none' and get_option('tests').disabled() and cpu_isas.length() > 1
  has_avx2 = cc.get_define('__AVX2__', args: '-march=native') != ''
  instrumented_isa = cc.get_define('__AVX512VL__', args: '-march=native') != '' ? 2 : has_avx2.to_int()
endif
cpu_loops = []
foreach isa : range(cpu_isas.length())
  cpu_loops += static_library(
    'cpu_isa@0@'.format(isa),
    cpu_isa_sources + cpu_product_sources,
    c_args: [cpu_isas[isa], cpu_loop_args, '-DCPU_ISA=@0@'.format(isa), instrumented_isa in [-1, isa] ? [] : '-fno-sanitize=all'],
    include_directories: cpu_include,
    dependencies: [plugin_api, shared, sleef],
    gnu_symbol_visibility: 'hidden',
    override_options: cpu_loop_options,
    pic: true,
  )
endforeach

plugins += {
  'name': 'cpu',
  'sources': cpu_sources,
  'dependencies': cpu_dependencies + declare_dependency(link_whole: cpu_loops),
  'include_directories': cpu_include,
}
