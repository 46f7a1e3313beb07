# shellcheck shell=dash
# Made every sample in this folder, in a guest: tests/guest/run.sh 6.12 samples/record.sh OUT_DIR

# Leaves 8 MiB in tmpfs, reads 4 MiB of a disk, and runs threads beside a huge page that is split.
kmem record -o tmpfs.kmem -- sh -c 'workload fill /dev/shm/cache 2048; dd if=/dev/vda of=/dev/null bs=1M count=4; workload split'
