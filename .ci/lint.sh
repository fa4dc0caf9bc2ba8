# The stage that checks format, lint and types.

sources() {
    git ls-files --cached --others --exclude-standard -- "$@"
}

install_linters() {
    [ -x build/linters/bin/mypy ] && return
    python3 -m venv build/linters && build/linters/bin/pip install -q 'ruff>=0.6,<1' 'mypy>=1.11,<2'
}

# A file that is built several times is checked once. The generated wrappers are cut down to their declarations, as
# walking their bodies again for each file would take most of the time.
tidy() {
    mkdir -p build/tidy/keyway
    sed -E '/^static inline/{s/^static inline (.*) \{$/\1;/;p;d};/^(    |\}$)/d' build/plugin-api/include/keyway/ops.h \
        >build/tidy/keyway/ops.h
    python3 -c 'import json, sys; print(json.dumps([*{e["file"]: e for e in json.load(sys.stdin)[::-1]}.values()]))' \
        <build/compile_commands.json >build/tidy/compile_commands.json
    sources '*.c' | xargs -P "$(nproc)" -n 8 clang-tidy -p build/tidy --quiet --header-filter='^\.\./' \
        --extra-arg-before="-I$PWD/build/tidy" 2>&1 |
        grep -E ': (error|warning):'
    return "${PIPESTATUS[1]}"
}

stage_lint() {
    local c_files python_source
    mapfile -t c_files < <(sources '*.c' '*.cpp' '*.h')
    mapfile -t python_source < <(sources '*.py' ':!tests')
    check "clang-format" clang-format --dry-run --Werror "${c_files[@]}"
    check "clang-tidy" tidy
    check "install ruff and mypy" install_linters || return
    check "ruff" build/linters/bin/ruff check .
    check "ruff format" build/linters/bin/ruff format --check .
    check "mypy" build/linters/bin/mypy "${python_source[@]}"
}
