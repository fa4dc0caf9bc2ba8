# The checks of `run` that start from a Debian with nothing installed. Each has its own copy, in ./root.

# The root reaches the packages with this machine's settings for apt.
new_root() {
    local release=${DEBIAN_RELEASE:-bookworm}
    if [ ! -d "$work/$release" ]; then
        debootstrap --variant=minbase --include=sudo "$release" "$work/$release.part" >/dev/null
        mv "$work/$release.part" "$work/$release"
    fi
    cp -a "$work/$release" root
    cp /etc/apt/apt.conf.d/* root/etc/apt/apt.conf.d/
    cp /etc/hosts root/etc/
    chroot root useradd --create-home user
    echo 'user ALL=(ALL) NOPASSWD: ALL' >root/etc/sudoers.d/user
    cp "$here"/{use.sh,absent.c,aarch64.ini} root/home/user/
}

# as_user SCRIPT: runs it in the home of an ordinary user who has sudo. The mounts end with it.
as_user() {
    unshare --mount sh -ec 'for shared in dev proc sys; do mount --rbind /$shared root/$shared; done; exec "$@"' - \
        chroot --userspec=user:user root env -i -C /home/user HOME=/home/user PATH=/usr/local/bin:/usr/bin bash -ec "$1"
}

apt_install() {
    as_user "sudo apt-get update -qq
        sudo DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $* >/dev/null"
}

copy_last_commit() {
    git -C "$checkout" archive --prefix=keyway/ HEAD | as_user 'tar x'
}

# An archive, with no optional dependency: the root gets only what the first attempt's message asks for.
check_archive() {
    meson dist -C "$checkout/build" --no-tests --allow-dirty >/dev/null
    new_root
    xz -dc "$checkout"/build/meson-dist/keyway-*.tar.xz | as_user 'mkdir keyway && tar x -C keyway --strip-components=1'
    apt_install gcc libc6-dev meson
    apt_install "$(as_user 'meson setup attempt keyway' | sed -n 's/.*ERROR.*apt install //p')"
    as_user 'meson setup build keyway -Doptimization=0 -Dwerror=true --prefix="$HOME/prefix"
        meson install -C build --quiet
        rm -rf attempt build keyway
        PATH=$HOME/prefix/bin:$PATH PKG_CONFIG_PATH=$HOME/prefix/lib/pkgconfig ./use.sh command c backend absent'
}

# The wheel, where there is only Python.
check_bare() {
    new_root
    apt_install python3 python3-venv
    cp -r ../wheel/keyway-*.whl ../wheel/smol root/home/user/
    as_user 'python3 -m venv venv && venv/bin/pip install -q --no-index keyway-*.whl
        PATH=$HOME/venv/bin:$PATH EXAMPLES=$(echo venv/lib/python3*/site-packages/keyway/prefix/share/keyway/examples) \
            ./use.sh command python chat'
}

check_arm() {
    new_root
    copy_last_commit
    as_user 'sudo dpkg --add-architecture arm64'
    apt_install gcc-aarch64-linux-gnu libc6-dev-arm64-cross meson qemu-user \
        {libdeflate-dev,libdlpack-dev,libinih-dev,libjansson-dev,libsleef-dev,libzip-dev,libgomp1,libopenblas0-openmp,pkgconf}:arm64
    as_user 'meson setup build keyway --cross-file aarch64.ini -Dpython=disabled -Dwerror=true
        ninja -C build all tests/installs/maths
        qemu-aarch64 build/tests/installs/maths
        qemu-aarch64 build/tools/keyway run keyway/tools/examples/digits/model.pt2 \
            --input keyway/tools/examples/digits/samples.safetensors | grep -x "  0 1 2 3 4 5 6 7 8 9"'
}

# The README's commands as they stand there. Afterwards the user can still build, and the installation needs no setting.
check_readme() {
    new_root
    copy_last_commit
    as_user "cd keyway
        $(sed -n '/^```sh \(in\|run\)=/,/^```$/{/^```/!p}' "$checkout/README.md")
        tools/setup"
    as_user 'mv keyway gone && ./use.sh command c backend && test -s /usr/local/share/man/man1/keyway.1'
}
