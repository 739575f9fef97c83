#!/bin/sh
# Keeps each configMap key <unit>.conf as a systemd drop-in. The rollout's interrupt restarts the units.
set -eu

# The ID is <rollout>-<uid>-<generation>_<package>_<version>. Two rollouts must not share a drop-in.
package=${SKYHOOK_RESOURCE_ID#*_}
name=90-${SKYHOOK_ROOT_DIR##*/}_${package%%_*}.conf
units=/etc/systemd/system

fail() {
  echo "$*"
  exit 1
}

# Calls $1 with each key's file and its unit. As for systemctl, a unit with no type is a service.
each_unit() {
  for file in "$SKYHOOK_DIR"/configmaps/*.conf; do
    [ -f "$file" ] || fail "the configMap has no key like <unit>.conf; add one"
    unit=${file##*/}
    unit=${unit%.conf}
    case $unit in
    *.service | *.socket | *.timer | *.mount | *.path | *.slice | *.target) ;;
    *) unit=$unit.service ;;
    esac
    "$1" "$file" "$unit"
  done
}

require() {
  [ "$(systemctl show --property=LoadState --value "$2")" != not-found ] || fail "the host has no unit $2"
}

write() {
  mkdir -p "$units/$2.d"
  cp "$1" "$units/$2.d/$name"
  echo "wrote $units/$2.d/$name"
}

compare() {
  [ "$(cat "$1")" = "$(cat "$units/$2.d/$name")" ] || fail "the drop-in of $2 differs from the configMap"
}

running() {
  systemctl is-active --quiet "$2" || fail "$2 is not running; see journalctl -u $2"
  echo "$2 is running"
}

case $1 in
install)
  each_unit require
  # A key may have been dropped since the last run.
  rm -f "$units"/*.d/"$name"
  each_unit write
  ;;
verify) each_unit compare ;;
verify-running) each_unit running ;;
remove) rm -f "$units"/*.d/"$name" ;;
verify-removed)
  for file in "$units"/*.d/"$name"; do
    [ ! -e "$file" ] || fail "$file is still there"
  done
  ;;
*) fail "unknown action $1" ;;
esac
