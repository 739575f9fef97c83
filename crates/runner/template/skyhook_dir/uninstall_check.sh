#!/bin/sh
set -eu

if [ -e /etc/@NAME@.message ]; then
  echo "/etc/@NAME@.message is still there"
  exit 1
fi
