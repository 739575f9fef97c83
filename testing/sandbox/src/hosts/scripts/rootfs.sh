#!/bin/sh
# Builds a Debian root file system in the new folder $1, with every owner's ID raised by $2.
set -eu
rootfs=$1 first_id=$2

packages=systemd,systemd-sysv,dbus,containerd,runc,containernetworking-plugins,iptables,iproute2,procps,busybox-static
mmdebstrap --variant=apt --include="$packages" bookworm "$rootfs"

# mmdebstrap copies these from this machine.
rm -f "$rootfs/etc/hostname" "$rootfs/etc/resolv.conf" "$rootfs/etc/machine-id"

owners=$(find "$rootfs" -printf '%U:%G\n' | sort -u)
for owner in $owners; do
    chown -hR --from="$owner" "$((${owner%:*} + first_id)):$((${owner#*:} + first_id))" "$rootfs"
done
