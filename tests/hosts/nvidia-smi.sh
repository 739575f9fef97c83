#!/bin/sh
# Stands in for nvidia-smi on a test host with one GPU. The processes that it lists are real.
set -eu
pending=/var/lib/mig-mode current=/run/mig-mode

[ -f "$pending" ] || echo Disabled >"$pending"
# A reboot empties /run, and so brings the pending mode into effect.
[ -f "$current" ] || cp "$pending" "$current"

case $* in
"--query-compute-apps=pid --format=csv,noheader") pgrep --full ' uses-the-gpu$' || true ;;
"--query-gpu=mig.mode.current --format=csv,noheader") cat "$current" ;;
"--query-gpu=mig.mode.pending --format=csv,noheader") cat "$pending" ;;
"-mig 0") echo Disabled >"$pending" ;;
"-mig 1") echo Enabled >"$pending" ;;
*)
    echo "the stand-in does not know: nvidia-smi $*"
    exit 2
    ;;
esac
