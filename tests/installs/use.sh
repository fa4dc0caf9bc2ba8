#!/usr/bin/env bash
# use.sh JOB...: what a user does with the Keyway that PATH and pkg-config lead to.
set -euxo pipefail

digits() {
    keyway run examples/digits/model.pt2 --input examples/digits/samples.safetensors "$@"
}

build_c() {
    # shellcheck disable=SC2046
    cc "$1.c" -o "$1" $(pkg-config --cflags --libs keyway)
}

job_command() {
    digits | grep -x '  0 1 2 3 4 5 6 7 8 9'
}

job_c() {
    build_c examples/run_model
    examples/run_model examples/digits/{model.pt2,samples.safetensors} | grep -F '[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]'
}

job_python() {
    python - <<'END'
import importlib.metadata
import subprocess

import keyway

model = keyway.load("examples/digits/model.pt2")
_, digits = model(**keyway.load_tensors("examples/digits/samples.safetensors"))
assert digits.tolist() == list(range(10))
assert importlib.metadata.version("keyway") in subprocess.check_output(["keyway", "--version"], text=True)
END
}

# By the steps that the command prints, which must find Keyway unaided.
job_backend() {
    keyway new-backend scaffold | grep -E '^  (cd|meson) ' | env -u PKG_CONFIG_PATH sh -e
    digits --plugin-dir scaffold/build --device scaffold | grep -x '  0 1 2 3 4 5 6 7 8 9'
}

job_binding() {
    local files=(examples/digits/{model.pt2,samples.safetensors}) libdir
    libdir=$(pkg-config --variable=libdir keyway)
    python3 examples/binding/digits.py "$libdir/libkeyway.so.1" "${files[@]}" | grep -x '0 1 2 3 4 5 6 7 8 9'
    cmake -S examples/binding -B from_cpp -DCMAKE_PREFIX_PATH="$libdir/.." && cmake --build from_cpp
    from_cpp/digits "${files[@]}" | grep -x '0 1 2 3 4 5 6 7 8 9'
    rustc --edition 2021 examples/binding/digits.rs -o from_rust -C link-args="$(pkg-config --libs keyway)"
    ./from_rust "${files[@]}" | grep -x '0 1 2 3 4 5 6 7 8 9'
}

job_chat() {
    keyway quantize smol/model.pt2 --weights int8 -o smol.pt2
    keyway generate smol.pt2 --chat --prompt "Why is the sky blue?" --temperature 0 --max-tokens 40 | grep -i 'sky.*blue'
}

job_absent() {
    build_c absent
    ./absent
}

cp -r "${EXAMPLES:-$(pkg-config --variable=exampledir keyway)}" examples
for job in "$@"; do "job_$job"; done
