#!/bin/sh
# The last line that a failing step prints is shown in the rollout's status.
set -eu

if [ "$(cat /etc/@NAME@.message)" != "$(cat "$SKYHOOK_DIR/configmaps/message")" ]; then
  echo "/etc/@NAME@.message differs from the configMap"
  exit 1
fi
