#!/bin/sh
# Makes the new folder $1 a build context for the base image, from the static busybox $2 and the program $3.
set -eu
context=$1 busybox=$2 program=$3
umask 022
mkdir -p "$context/root/bin" "$context/root/etc"
mkdir -m 1777 "$context/root/tmp"

cp "$busybox" "$context/root/bin/busybox"
for applet in $("$busybox" --list); do
    [ "$applet" = busybox ] || ln -s busybox "$context/root/bin/$applet"
done
echo root:x:0:0:root:/root:/bin/sh >"$context/root/etc/passwd"

# Only glibc, as in the image that this stands in for. A Dockerfile has to bring any other library itself.
for library in $(ldd "$program" | grep -oE '/[^ ]*/(ld-linux[^ /]*|libc|libm)\.so\.[0-9]+'); do
    cp --dereference --parents "$library" "$context/root"
done

cat >"$context/Dockerfile" <<'END'
FROM scratch
COPY root/ /
ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
CMD ["sh", "-c", "trap 'exit 0' TERM INT; sleep inf & wait"]
END
