#!/bin/bash
# Build deploy/Containerfile into FOLDER/slotwise.tar, on a base that debootstrap makes.
#
#   image.sh FOLDER
#
# Needs root, buildah and debootstrap, but no registry. The base and the layers stay in FOLDER for the next build.
set -euo pipefail
[ $# -eq 1 ] || { echo "usage: $0 FOLDER" >&2; exit 2; }
rig=$(realpath "$(dirname "$0")")
folder=$(realpath -m "$1")
base=localhost/debian:13
image=localhost/slotwise:0.1.0
# shellcheck source=mirror.sh
. "$rig/mirror.sh"

# vfs and chroot isolation also work inside a container.
buildah=(buildah --root "$folder/storage" --runroot "$folder/storage-state" --storage-driver vfs)
export BUILDAH_ISOLATION=chroot

if ! "${buildah[@]}" inspect --type image $base > /dev/null 2>&1; then
    container=$("${buildah[@]}" from scratch)
    root=$("${buildah[@]}" mount "$container")
    debootstrap --variant=minbase trixie "$root" "$mirror"
    rm -rf "$root"/var/cache/apt/{*.bin,archives/*.deb} "$root"/var/lib/apt/lists/* "$root"/usr/share/{doc,locale}/*
    # pip trusts whom this machine trusts, since its index may be a local cache.
    cp /etc/ssl/certs/ca-certificates.crt "$root/etc/pip-authorities.crt"
    printf '[global]\ncert = /etc/pip-authorities.crt\n' > "$root/etc/pip.conf"
    "${buildah[@]}" commit --quiet --rm "$container" $base
fi

cd "$rig/../../../.."
build=("${buildah[@]}" build --layers --pull-never --build-arg "BASE=$base" -f deploy/Containerfile)
"${build[@]}" --target build -t localhost/slotwise-build .  # With a name, this stage's layers are not pruned.
"${build[@]}" -t $image .
"${buildah[@]}" rmi --prune
rm -f "$folder/slotwise.tar"
"${buildah[@]}" push --quiet $image "docker-archive:$folder/slotwise.tar:$image"
