#!/bin/sh
# Runs the container $1, whose bundle is the current folder, until it powers off. While the file `unplugged`
# exists, it does not boot.
set -u

while :; do
    runc --root runc run --no-new-keyring "$1"
    status=$?
    # The kernel ends a PID namespace's first process with SIGHUP for a reboot, and with SIGINT for a power-off.
    [ "$status" = 129 ] || [ -e unplugged ] || exit "$status"
    while [ -e unplugged ]; do sleep 0.1; done
done
