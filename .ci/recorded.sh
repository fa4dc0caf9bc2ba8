# The stages that hold a build against PyTorch's recorded answers.

shared=${KEYWAY_SHARED:-../shared}

has_shared() {
    [ -x "$shared/check" ] && return
    echo "skip  $1: $shared is absent"
    return 1
}

# cases BUILD SUITE [FLAG...]
cases() {
    count "$1: ${*:2}" "$shared/check" "$1/tools/keyway" "$shared/cases/$2.jsonl.gz" "${@:3}"
}

# models BUILD [FLAG...]
models() {
    count "$1: models ${*:2}" "$shared/check" "$1/tools/keyway" "$shared"/models/*/ "${@:2}"
}

# portable_layouts FLAG...: all but mkldnn, which is the CPU's own.
portable_layouts() {
    for layout in coo csr quantized nested; do cases build layouts --only $layout "$@"; done
}

cpu_suites() {
    for suite in tables ops tail errors reported aliasing grads autocast; do cases "$1" $suite; done
    for suite in vmap jvp; do cases "$1" $suite; done
    cases "$1" layouts
    models "$1"
}

stage_recorded() {
    has_shared "PyTorch's recorded answers" || return
    cpu_suites build
    check "build: ops --strides" "$shared/check" build/tools/keyway "$shared/cases/ops.jsonl.gz" --strides --at-least 97
}

stage_subclasses() {
    has_shared "the recorded answers under subclasses" || return
    cases build ops --under fake --strides
    for layers in two logging two,logging; do cases build ops --under $layers --every 3; done
    cases build grads --under two --every 3
    for layers in two logging fake; do
        for suite in vmap jvp; do cases build $suite --under $layers --every 5; done
    done
    for layers in fake two logging; do
        for suite in aliasing reported; do cases build $suite --under $layers; done
    done
}

stage_tracing() {
    has_shared "the recorded answers under functionalization and tracing" || return
    for layers in functionalize trace; do
        cases build ops --under $layers --every 3
        for suite in aliasing reported; do cases build $suite --under $layers; done
    done
    for layers in functionalize aot two,aot; do cases build grads --under $layers --every 3; done
}

stage_lazy() {
    has_shared "the recorded answers on the Lazy key" || return
    local -x KEYWAY_CONFIG=$PWD/build/lazy.conf
    printf '[lazy]\ndevice = cpu\n' >"$KEYWAY_CONFIG"
    for suite in ops tail grads; do cases "${1:-build}" $suite --device lazy --every 3; done
    for suite in errors reported aliasing; do cases "${1:-build}" $suite --device lazy; done
    models "${1:-build}" --device lazy
}

# Nearly all the time goes to building programs, which PoCL's own cache keeps from the tests.
stage_opencl() {
    has_shared "the recorded answers on OpenCL" || return
    local -x KEYWAY_CONFIG=$PWD/build/opencl.conf XDG_CACHE_HOME=$PWD/build/tests/cache
    # Special functions and LAPACK have no GPU kernels, so these may fall back.
    printf '[opencl]\ncache = off\n' >"$KEYWAY_CONFIG"
    cases build tail --device opencl
    printf '[opencl]\nfallback = error\ncache = off\n' >"$KEYWAY_CONFIG"
    cases build ops --device opencl --every 3
    portable_layouts --device opencl
    for suite in errors reported aliasing; do cases build $suite --device opencl; done
    for suite in grads vmap jvp; do cases build $suite --device opencl --every 3; done
    count "build: models --device opencl" "$shared/check" build/tools/keyway --device opencl \
        "$shared"/models/{bert,control_flow,llama,resnet}
}

# The mocks build each kernel for the host, so few operators are tried.
stage_cuda() {
    check "build CUDA's mocks" meson compile -C build cuda_mock || return
    local mocks=$PWD/build/tests/plugins/backends/gpu/mock
    local -x LD_LIBRARY_PATH=$mocks:$mocks/compiler XDG_CACHE_HOME=$PWD/build/tests/cache
    if ! nm -D "$mocks/libcuda.so.1" | grep -q cuInit; then
        echo "skip  CUDA on the mocks: they were built without NVIDIA's headers"
        return
    fi
    check "conform: CUDA on the mocks" build/tools/keyway conform --device cuda --failures build/conform-failures \
        --only runtime::,prim::,fused::,max_pool,fft_rfft
    check "the kernels as CUDA C, on the mocks" build/tests/test_opencl --filter 'kernels/*_on_cuda'
    has_shared "the recorded models on CUDA's mocks" && models build --device cuda
}

build_sanitized() {
    [ -f build-asan/build.ninja ] ||
        meson setup build-asan -Db_sanitize=address,undefined -Db_lundef=false -Doptimization=0 -Dtests=disabled ||
        return
    meson compile -C build-asan
}

stage_sanitizers() {
    has_shared "the recorded answers under ASan and UBSan" || return
    check "build with ASan and UBSan" build_sanitized || return
    # tests/meson.build says why the sanitizer must leave thread-local blocks alone.
    local -x ASAN_OPTIONS=intercept_tls_get_addr=0 UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1
    cpu_suites build-asan
    stage_lazy build-asan
}
