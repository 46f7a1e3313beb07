#!/bin/bash
# Unpacks one of Debian's kernels for the guest tests, with the modules that they load.
# Usage: prepare.sh 6.1|6.12 DIR. Needs a Debian 12 host, but not root.
set -euo pipefail

series=$1
dir=$2
source=$(cd "$(dirname "$0")" && pwd)
case $series in
6.1) flavour=amd64 ;;
*) flavour=$series-amd64 ;;
esac

dependency() {
    apt-cache depends "$1" | sed -n "s/^ *Depends: \($2.*\)/\1/p" | head -n 1
}

unpack() {
    apt-get download -qq "$1" 2>download.log || { cat download.log >&2; exit 1; }
    dpkg-deb -x "$1"_*.deb tree
    rm "$1"_*.deb
}

mkdir -p "$dir"
cd "$dir"
if [ ! -e unpacked ]; then
    rm -rf tree modules
    unpack "$(dependency "linux-image-$flavour" linux-image)"
    cp tree/boot/vmlinuz-* vmlinuz
    mkdir modules
    for name in virtio virtio_ring virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci virtio_blk; do
        find tree \( -name "$name.ko" -o -name "$name.ko.xz" \) -exec cp {} modules \;
    done
    find modules -name '*.xz' -exec unxz {} +
    rm -rf tree

    headers=$(dependency "linux-headers-$flavour" linux-headers)
    unpack "$headers"
    unpack "$(dependency "$headers" 'linux-headers-.*common')"
    unpack "$(dependency "$headers" linux-kbuild)"
    sed -i "s|/usr/src|$PWD/tree/usr/src|" "tree/usr/src/$headers/Makefile"
    ln -sfn "tree/usr/src/$headers" headers
    touch unpacked
fi

# The test module, under two names, so that one can take over the other's addresses.
if ! cmp -s "$source/probe.c" built/probe.c || [ ! -e modules/probe.ko ]; then
    rm -rf built
    mkdir built
    cp "$source/probe.c" built
    sed 's/probe_/other_/g' built/probe.c >built/other.c
    echo 'obj-m := probe.o other.o' >built/Kbuild
    make -s -C headers M="$PWD/built" CONFIG_DEBUG_INFO_BTF_MODULES= modules >build.log 2>&1 || { cat build.log >&2; exit 1; }
    strip --strip-debug built/probe.ko built/other.ko
    cp built/probe.ko built/other.ko modules
fi
