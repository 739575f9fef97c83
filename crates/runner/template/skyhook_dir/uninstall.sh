#!/bin/sh
set -eu

rm -f /etc/@NAME@.message
