#!/bin/sh
# runc's hook before each boot: gives a host its cgroups and its network cable. It runs in the bridge's namespace.
set -eu
container=$1 first_id=$2 cable=$3 address=$4 pod_range=$5
pid=$(sed -E 's/.*"pid": *([0-9]+).*/\1/')

# Other cgroups come and go during the search, which find takes for an error.
find /sys/fs/cgroup -type d -name "$container" -prune -exec chown -R "$first_id:$first_id" {} + || true

# The kernel clears the last boot's namespace in its own time.
ip link delete "$cable" 2>/dev/null || true
ip link add "$cable" type veth peer name eth0 netns "$pid"
ip link set "$cable" master cluster up
ip route replace "$pod_range" via "$address"
ip neighbour flush to "$address"
