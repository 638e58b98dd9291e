#!/bin/bash
# Make FOLDER/disk from the guest's files of build.sh, with the image of image.sh in containerd's store.
#
#   disk.sh FOLDER
#
# The guest's containerd imports the image here, in namespaces of its own, since that takes many minutes under emulation.
set -euo pipefail
[ $# -eq 1 ] || { echo "usage: $0 FOLDER" >&2; exit 2; }
root=$(realpath "$1/root")

rm -rf "$root/var/lib/containerd" "$1/disk"
printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]\n' > "$root/etc/containerd-import.toml"
# shellcheck disable=SC2016  # the inner shell expands it
unshare --mount --net --pid --fork --root "$root" sh -ec '
    export PATH=/usr/sbin:/usr/bin
    mount -t proc proc /proc
    mount -t tmpfs tmpfs /run
    mount -t tmpfs tmpfs /dev
    mknod /dev/null c 1 3
    containerd --config /etc/containerd-import.toml --log-level error &
    ctr -n k8s.io images import -
    kill $!
    wait
' < "$1/slotwise.tar"
mkfs.ext4 -q -d "$root" "$1/disk" 4G
