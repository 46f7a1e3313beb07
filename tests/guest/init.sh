#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process. It leaves tracefs for kmem to mount.
/bin/busybox --install -s /bin
export PATH=/bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mkdir /dev/shm
mount -t tmpfs shm /dev/shm
chmod 755 /
chmod 1777 /tmp
hostname guest
ip link set lo up
for module in virtio_ring virtio virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci virtio_blk; do
    [ ! -e /modules/$module.ko ] || insmod /modules/$module.ko
done

# Through a pipe, so that nothing takes the console for a terminal.
cd /out && { sh -ex /script && touch succeeded; } 2>&1 | cat
tar -cf /dev/vda -C /out .
sync
poweroff -f
