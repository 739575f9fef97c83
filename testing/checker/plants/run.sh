#!/usr/bin/env bash
# Plants each bug in a scratch copy of the production code, and shows that the check which CI runs names its promise.
# With arguments, only those patches are tried.
set -euo pipefail
plants=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
root=$(cd "$plants/../../.." && pwd)
(($# > 0)) || set -- "$plants"/*.patch

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
git -C "$root" ls-files -z --cached --others --exclude-standard | tar -C "$root" --null -T - -c | tar -C "$scratch" -xm
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$root/target/plants}

missed=0
for plant in "$@"; do
    promise=$(sed -n 's/^Breaks: //p' "$plant")
    git -C "$scratch" apply <"$plant"
    output=$(cd "$scratch" && cargo test --locked --quiet -p haulout-checker --bin haulout-checker every_short_world 2>&1) || true
    if violation=$(grep -m1 "^$promise: " <<<"$output"); then
        world=$(sed -n 's/^\([a-z-]*\) fails:$/\1/p' <<<"$output")
        echo "found $(basename "$plant" .patch) in $world, after $(grep -cE '^ +[0-9]+\. ' <<<"$output") steps: $violation"
    else
        printf 'MISSED %s, which breaks %s:\n%s\n' "$(basename "$plant" .patch)" "$promise" "$output"
        missed=1
    fi
    git -C "$scratch" apply --reverse <"$plant"
done
exit "$missed"
