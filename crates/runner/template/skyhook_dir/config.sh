#!/bin/sh
# Runs as root on the host, at install and whenever the rollout's configMap changes.
set -eu

cp "$SKYHOOK_DIR/configmaps/message" /etc/@NAME@.message
echo "wrote /etc/@NAME@.message"
