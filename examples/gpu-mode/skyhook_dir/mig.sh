#!/bin/sh
# Switches MIG mode on every GPU to the configMap key mig, through the host's nvidia-smi.
set -eu

fail() {
  echo "$*"
  exit 1
}

case $(cat "$SKYHOOK_DIR/configmaps/mig") in
enabled) switch=1 wanted=Enabled ;;
disabled) switch=0 wanted=Disabled ;;
*) fail "the configMap key mig must be enabled or disabled" ;;
esac

# Sets $answer. nvidia-smi prints its errors where it prints its answers.
ask() {
  answer=$(nvidia-smi "$1" --format=csv,noheader) || fail "nvidia-smi $1 failed: $answer"
}

require_idle() {
  ask --query-compute-apps=pid
  [ -z "$answer" ] || fail "the GPUs are in use by PID $(printf %s "$answer" | tr '\n' ' '); stop what the drain left"
  echo "no process is using the GPUs"
}

# Fails unless every GPU's mode ($1: current or pending) is $2 or $3.
expect() {
  ask "--query-gpu=mig.mode.$1"
  [ -n "$answer" ] || fail "nvidia-smi lists no GPU"
  gpu=0
  while read -r mode; do
    [ "$mode" = "$2" ] || [ "$mode" = "${3:-$2}" ] || fail "the $1 MIG mode of GPU $gpu is $mode, not $2${3:+ or $3}"
    echo "the $1 MIG mode of GPU $gpu is $mode"
    gpu=$((gpu + 1))
  done <<EOF
$answer
EOF
}

case $1 in
require-idle) require_idle ;;
verify-capable) expect current Enabled Disabled ;;
switch)
  # An edit of the configMap runs this without apply.
  require_idle
  nvidia-smi -mig "$switch"
  ;;
verify-pending) expect pending "$wanted" ;;
verify-current) expect current "$wanted" ;;
*) fail "unknown action $1" ;;
esac
