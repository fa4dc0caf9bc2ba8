# The stage that does what a vendor would: builds backends outside the tree, against a moved installation.

outside=$PWD/build/outside

install_and_move() {
    rm -rf "$outside" && mkdir -p "$outside/plugins" || return
    meson install -C build --no-rebuild --destdir "$outside/staged" || return
    mv "$(dirname "$(find "$outside/staged" -type d -name bin)")" "$outside/prefix"
}

# with_installation COMMAND...: runs it in $outside, with nothing but the installed Keyway in reach.
with_installation() {
    (cd "$outside" && PATH=$outside/prefix/bin:$PATH PKG_CONFIG_PATH=$outside/prefix/lib/pkgconfig "$@")
}

build_backends() {
    keyway new-backend scaffold && cp -r "$(pkg-config --variable=exampledir keyway)"/{sim,tiled} . || return
    for name in scaffold sim tiled; do
        meson setup $name/build $name -Dwerror=true && meson compile -C $name/build && cp $name/build/$name.so plugins/ || return
    done
}

stage_vendor() {
    check "install, and move the installation" install_and_move || return
    check "build the scaffold and the examples" with_installation build_backends || return
    check "conform: sim" build/tools/keyway conform --plugin-dir "$outside/plugins" --device sim \
        --only 'runtime::,prim::,norm,index,conv' --failures build/conform-failures
    has_shared "the recorded answers on the scaffold and the examples" || return
    local -x KEYWAY_PLUGIN_PATH=$outside/plugins
    for device in scaffold sim; do
        cases build ops --device $device --every 3
        portable_layouts --device $device
        cases build grads --device $device --every 3
        for suite in errors reported aliasing; do cases build $suite --device $device; done
        for suite in vmap jvp; do cases build $suite --device $device --every 3; done
    done
    models build --device scaffold
    models build --device tiled
    printf '[sim]\nfallback = error\n' >"$outside/on-device.conf"
    KEYWAY_CONFIG=$outside/on-device.conf models build --device sim
    printf '[sim]\nfallback = error\nbits = 32\nnarrow = true\n' >"$outside/narrow.conf"
    KEYWAY_CONFIG=$outside/narrow.conf models build --device sim
}
