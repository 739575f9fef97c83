#!/bin/sh
# A host's first process, on every boot. It stands in for firmware and a kernel, and then becomes systemd.
set -eu
name=$1 address=$2 gateway=$3
[ $$ = 1 ] || { echo "this script is only for a test host's first process" >&2; exit 1; }

# The kernel is shared. These are the values that a reboot would change, or that a kubelet insists on.
mkdir /run/kernel
pretend() {
    echo "$2" >"/run/kernel/${1##*/}"
    mount --bind "/run/kernel/${1##*/}" "/proc/sys/$1"
}
pretend kernel/random/boot_id "$(cat /proc/sys/kernel/random/uuid)"
pretend kernel/keys/root_maxbytes 25000000
pretend kernel/keys/root_maxkeys 1000000
pretend kernel/panic 10
pretend kernel/panic_on_oops 1
pretend vm/overcommit_memory 1
pretend vm/panic_on_oom 0
[ ! -e /proc/sysrq-trigger ] || mount --bind /dev/null /proc/sysrq-trigger
# A regular file, since systemd's generators hang on a FIFO.
: >/dev/kmsg
mount --make-rshared /
cat /proc/sys/kernel/random/boot_id >>/var/log/boots

echo "$name" >/etc/hostname
echo "127.0.0.1 localhost" >/etc/hosts
: >/etc/resolv.conf
[ -s /etc/machine-id ] || tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id

ip link set lo up
ip address add "$address/24" dev eth0
ip link set eth0 up
# The cluster's addresses, and no default route.
ip route add 10.0.0.0/8 via "$gateway"
echo 1 >/proc/sys/net/ipv4/ip_forward

mkdir -p /run/systemd/system /run/systemd/system.conf.d
for unit in systemd-modules-load.service systemd-binfmt.service proc-sys-fs-binfmt_misc.automount getty.target \
    console-getty.service sys-kernel-config.mount sys-kernel-debug.mount sys-kernel-tracing.mount timers.target; do
    ln -s /dev/null "/run/systemd/system/$unit"
done
# A container that ignores SIGTERM would stall a reboot for 90 s.
printf '[Manager]\nDefaultTimeoutStopSec=5s\n' >/run/systemd/system.conf.d/sandbox.conf

# systemd-sysctl runs, so that a package's settings survive a reboot. Debian's own are for the whole kernel.
rm -f /usr/lib/sysctl.d/*.conf

exec /lib/systemd/systemd
