#!/busybox sh
# shellcheck shell=dash
# The guest's first process: mounts its root from the host, and runs /job/main there.
trap '/busybox reboot -f' EXIT
set -e

for module in /*.ko; do /busybox insmod "$module"; done
from_host=trans=virtio,version=9p2000.L,msize=512000
/busybox mkdir /guest
/busybox mount -t 9p -o $from_host,ro,cache=loose root /guest
/busybox mount -t 9p -o $from_host job /guest/job
/busybox mount -t proc proc /guest/proc
/busybox mount -t sysfs sysfs /guest/sys
/busybox mount -t cgroup2 cgroup2 /guest/sys/fs/cgroup
/busybox mount -t devtmpfs dev /guest/dev
/busybox mount -t tmpfs run /guest/run
/busybox mount -t tmpfs tmp /guest/tmp

# runc cannot leave an initramfs behind, so a chroot would not do.
export PATH=/usr/sbin:/usr/bin
exec /busybox switch_root /guest /usr/bin/sh -c '
    stty -F /dev/ttyS1 raw
    /job/main </dev/null >/dev/ttyS1 2>&1
    echo $? >/job/status
    reboot -f'
