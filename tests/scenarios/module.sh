# shellcheck shell=dash
# Guests only.
probe=/sys/module/probe/parameters/run
other=/sys/module/other/parameters/run

# khugepaged would free hundreds of older pages whenever it woke.
echo never >/sys/kernel/mm/transparent_hugepage/enabled

# Each module is gone before the end, and the second is likely to get the first one's addresses.
kmem record --page --slab -o known.data -- sh -ec "
    insmod /modules/probe.ko; echo known >$probe; sleep 1; rmmod probe; sleep 1
    insmod /modules/other.ko; echo leak >$other; sleep 1; rmmod other"
kmem record -o refused.data -- sh -c 'insmod /modules/probe.ko refuse=1; true'

insmod /modules/probe.ko
mkfifo /tmp/ctl /tmp/ack
echo +memory >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/early
cat >/tmp/regions <<END
say() { echo "\$1" >/tmp/ctl; read -r _ </tmp/ack; }
echo pool >$probe
say enable
echo \$\$ >/sys/fs/cgroup/early/cgroup.procs
echo take >$probe
say disable
echo give-back >$probe
echo take >$probe
echo give-back >$probe
say enable
say 'mark second'
mkdir -p /sys/fs/cgroup/late/inner
echo \$\$ >/sys/fs/cgroup/late/inner/cgroup.procs
echo leak >$probe
echo drip >$probe
sleep 1
END
kmem record -o regions.data -D -1 --control fifo:/tmp/ctl,/tmp/ack -- sh -e /tmp/regions
rmmod probe
