#!/bin/busybox sh
# shellcheck shell=sh
# The first process of a guest of `cargo xtask vm`. Its arguments choose among the tests.
export PATH=/fixtures:/busybox:/bin
/bin/busybox mkdir -p /busybox /proc /sys /dev /tmp
/bin/busybox --install -s /busybox
mount -t proc none /proc
mount -t sysfs none /sys
mount -t devtmpfs none /dev
# No file system goes over it, as the checkout, and so bprof, may lie below.
chmod 1777 /tmp
mount -t securityfs none /sys/kernel/security
mount -t cgroup2 none /sys/fs/cgroup
ip link set lo up
# busybox's lacks options, and no package's script has run to link Java.
rm /busybox/setpriv
ln -s /usr/lib/jvm/default-java/bin/java /bin/java

# QEMU can miss it when one CPU patches the code that another runs, and each recording has the scheduler patched. So
# those hooks get two idle users now, while there is one CPU; a third changes no code.
echo 0 >/sys/devices/system/cpu/cpu1/online
holder
echo 1 >/sys/devices/system/cpu/cpu1/online

echo
uname -srm
guest --test-threads=1 --color=never --nocapture "$@"
echo "guest verdict: $?"
poweroff -f
