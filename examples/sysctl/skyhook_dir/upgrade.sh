#!/bin/sh
# An upgrade_step is given the version that the host had, and the one that it is getting.
set -eu

echo "upgrading from $1 to $2"
exec "$STEP_ROOT/sysctl.sh" install
