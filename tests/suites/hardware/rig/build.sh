#!/bin/bash
# Build what boot.sh needs in FOLDER, from Debian 12's packages. They are unpacked there, not installed.
#
#   build.sh FOLDER
#
# Needs gcc, make, xz-utils and libelf1. The mirror is apt's own, or DEBIAN_MIRROR.
set -euo pipefail
[ $# -eq 1 ] || { echo "usage: $0 FOLDER" >&2; exit 2; }
rig=$(dirname "$(realpath "$0")")
guest=$(realpath -m "$1")
root=$guest/root
scratch=$guest/scratch
tools=(busybox-static crun dmsetup e2fsprogs iproute2 kmod libudev1 mount nvme-cli podman util-linux
       libvirt0 libvirt-clients libvirt-daemon libvirt-daemon-driver-qemu ovmf)

# shellcheck disable=SC2016  # apt expands it
mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | sed -n '\|/debian/$|p' | sort -u | sed -n 1p)}
[ -n "$mirror" ] || { echo "$0: apt knows no Debian mirror: set DEBIAN_MIRROR" >&2; exit 1; }
rm -rf "$root" "$scratch" "$guest"/.built-*
mkdir -p "$scratch"/{lists/partial,cache/archives/partial,debs,samples} "$root"/usr/{bin,sbin,lib,lib64}
# The guest lays this tree over the host's, where these are links.
for name in bin sbin lib lib64; do ln -s "usr/$name" "$root/$name"; done

# A private apt state, so that the host's sources stay as they are.
for suite in bookworm bookworm-backports; do
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main"
done > "$scratch/sources.list"
apt=(-qq -o "Dir::Etc::sourcelist=$scratch/sources.list" -o Dir::Etc::sourceparts=-
     -o "Dir::State::lists=$scratch/lists" -o "Dir::Cache=$scratch/cache"
     -o Debug::NoLocking=1 -o APT::Sandbox::User=root)
apt-get "${apt[@]}" update

# Downloads packages of a suite, and those of their dependencies that the host lacks.
download_with_dependencies() {
    local suite=$1 missing
    shift
    missing=$(apt-get "${apt[@]}" -t "$suite" -s --no-install-recommends install "$@" | awk '/^Inst/ {print $2}')
    printf '%s\n' "$missing" "$@" | sort -u | xargs apt-get "${apt[@]}" -t "$suite" download
}

# Backports has Linux 6.12, and a QEMU that emulates igb.
release=$(apt-cache "${apt[@]}" -t bookworm-backports depends linux-headers-amd64 | sed -n 's/.*Depends: linux-headers-//p')
base=${release%-amd64}
series=$(cut -d. -f1,2 <<< "$release")
cd "$scratch/debs"
download_with_dependencies bookworm "${tools[@]}"
download_with_dependencies bookworm-backports qemu-system-{x86,common,data} seabios
apt-get "${apt[@]}" -t bookworm-backports download \
    "linux-image-$release" "linux-headers-$release" "linux-headers-$base-common" "linux-kbuild-$base" "linux-source-$series"
for deb in *.deb; do
    dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink -C "$root"
done
ln -sf "root/boot/vmlinuz-$release" "$guest/kernel"

# Debian does not build the kernel's sample mdev parents.
tar -xf "$root/usr/src/linux-source-$series.tar.xz" -C "$scratch/samples" --strip-components=3 \
    "linux-source-$series/samples/vfio-mdev"
echo 'obj-m := mtty.o mdpy.o' > "$scratch/samples/Makefile"
headers=$root/usr/src/linux-headers-$release
sed -i "s| /usr/src/| $root/usr/src/|" "$headers/Makefile"
MAKEFLAGS='' make -s -C "$headers" M="$scratch/samples" CONFIG_DEBUG_INFO_BTF_MODULES= modules
install -D -m 644 -t "$root/lib/modules/$release/extra" "$scratch"/samples/{mtty,mdpy}.ko
export LD_LIBRARY_PATH=$root/usr/lib/x86_64-linux-gnu
for name in depmod modprobe; do ln -sf ../bin/kmod "$root/sbin/$name"; done
"$root/sbin/depmod" -b "$root" "$release"

# The initramfs: busybox, and the modules that mount the host's files, numbered in the order they load.
mkdir -p "$scratch"/initramfs/{bin,modules}
cd "$scratch/initramfs"
cp "$root/bin/busybox" bin/
cp "$rig/initramfs.sh" init
n=10
"$root/sbin/modprobe" -C /dev/null -d "$root" -S "$release" -a --show-depends 9p 9pnet_virtio overlay |
    awk '$1 == "insmod" && !seen[$2]++ {print $2}' | while read -r module; do
    n=$((n + 1))
    xz -dc "$module" > "modules/$n-$(basename "$module" .xz)"
done
find . | bin/busybox cpio -o -H newc > "$guest/initramfs"

# Inside a VM, /dev/kvm may open and yet run no kernel. With no root to mount, one that runs panics at once.
cd "$guest"
timeout -k 5 10 "$root/usr/bin/qemu-system-x86_64" -nodefaults -display none -no-reboot -serial "file:$scratch/console" \
    -L "$root/usr/share/qemu" -L "$root/usr/share/seabios" -machine q35,kernel-irqchip=split -accel kvm -cpu host \
    -m 512 -kernel kernel -append 'console=ttyS0 quiet panic=-1' 2>/dev/null || true
if grep -qs 'Unable to mount root' "$scratch/console"; then echo kvm; else echo tcg; fi > accelerator

rm -rf "$scratch" "$root/usr/src"
echo "Built: Linux $release, $("$root/usr/bin/qemu-system-x86_64" --version | sed -n 1p), $(cat accelerator)"
