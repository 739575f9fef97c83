#!/bin/sh
# Keeps the configMap key sysctl.conf as a drop-in under /etc/sysctl.d, and loads it.
set -eu

# The ID is <rollout>-<uid>-<generation>_<package>_<version>. Two rollouts must not share a drop-in.
package=${SKYHOOK_RESOURCE_ID#*_}
drop_in=/etc/sysctl.d/90-${SKYHOOK_ROOT_DIR##*/}_${package%%_*}.conf
wanted=$SKYHOOK_DIR/configmaps/sysctl.conf

fail() {
  echo "$*"
  exit 1
}

# The kernel separates a value's fields with tabs, and people with spaces.
squeeze() {
  set -f
  # shellcheck disable=SC2086
  set -- $1
  printf '%s\n' "$*"
}

case $1 in
install)
  # Loaded first, so that a file which the kernel refuses is not left for the next boot.
  sysctl -p "$wanted"
  mkdir -p /etc/sysctl.d
  cp "$wanted" "$drop_in"
  echo "wrote $drop_in"
  ;;
verify)
  [ "$(cat "$drop_in")" = "$(cat "$wanted")" ] || fail "$drop_in differs from the configMap"
  while IFS='=' read -r key value || [ -n "$key" ]; do
    key=$(squeeze "$key")
    # Comments, settings that are allowed to fail, and patterns.
    case $key in '' | '#'* | ';'* | -* | *'*'*) continue ;; esac
    actual=$(sysctl -n "$key")
    [ "$(squeeze "$actual")" = "$(squeeze "$value")" ] || fail "$key is $actual, not $(squeeze "$value")"
    echo "$key is $actual"
  done <"$wanted"
  ;;
remove)
  rm -f "$drop_in"
  echo "removed $drop_in; the running kernel keeps its values until the next boot"
  ;;
verify-removed)
  [ ! -e "$drop_in" ] || fail "$drop_in is still there"
  ;;
*) fail "unknown action $1" ;;
esac
