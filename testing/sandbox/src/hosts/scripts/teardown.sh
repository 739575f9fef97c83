#!/bin/sh
# Ends the hosts of the sandbox in folder $1, and removes their cgroups, which are named after that folder.
# Their mounts and namespaces go with their last process. The loops that would boot them again are dead by now.
set -u
sandbox=${1##*/}

for _ in $(seq 300); do
    roots=$(find /sys/fs/cgroup -type d -name "$sandbox-*" -prune)
    [ -n "$roots" ] || exit 0
    echo "$roots" | while read -r root; do
        # A frozen process outlives SIGKILL.
        find "$root" -name freezer.state -exec sh -c 'echo THAWED >"$1"' thaw {} \;
        find "$root" -name cgroup.procs -exec cat {} + | grep -vx 0 | xargs -r kill -s KILL
        find "$root" -depth -type d -exec rmdir {} +
    done
    sleep 0.1
done
exit 1
