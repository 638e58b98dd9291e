#!/bin/bash
# Build the files of a Debian 13 guest with containerd and a kubelet, in FOLDER.
#
#   build.sh FOLDER KUBELET
#
# Debian 12's containerd knows no CDI. Needs root and xz. The mirror is apt's own, or DEBIAN_MIRROR.
set -euo pipefail
[ $# -eq 2 ] || { echo "usage: $0 FOLDER KUBELET" >&2; exit 2; }
guest=$(realpath -m "$1")
root=$guest/root
scratch=$guest/scratch

# shellcheck source=mirror.sh
. "$(dirname "$0")/mirror.sh"
rm -rf "$root" "$scratch"
mkdir -p "$scratch"/{lists/partial,cache/archives/partial,kernel,initramfs/{bin,dev,modules,new}} \
    "$root"/{usr/{bin,sbin,lib,lib64},proc,sys,dev,run,tmp,share,var/log,etc}
for name in bin sbin lib lib64; do ln -s "usr/$name" "$root/$name"; done

# A private apt state in which nothing is installed, so that every dependency is downloaded.
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" > "$scratch/sources.list"
: > "$scratch/status"
apt=(-qq -o "Dir::Etc::sourcelist=$scratch/sources.list" -o Dir::Etc::sourceparts=- -o "Dir::State::status=$scratch/status"
     -o "Dir::State::lists=$scratch/lists" -o "Dir::Cache=$scratch/cache" -o Debug::NoLocking=1 -o APT::Sandbox::User=root)
apt-get "${apt[@]}" update
apt-get "${apt[@]}" --download-only --no-install-recommends install \
    busybox-static containerd containernetworking-plugins kmod liblzma5 mount runc
for deb in "$scratch"/cache/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink -C "$root"
done
for applet in $("$root/bin/busybox" --list); do
    [ -e "$root/bin/$applet" ] || [ -L "$root/bin/$applet" ] || ln -s busybox "$root/bin/$applet"
done
cp -L "$2" "$root/usr/bin/kubelet"
cp "$root/bin/busybox" "$guest/busybox"

cd "$scratch/kernel"
apt-cache "${apt[@]}" depends linux-image-amd64 | sed -n 's/.*Depends: //p' | xargs apt-get "${apt[@]}" download
for deb in *.deb; do dpkg-deb -x "$deb" .; done
cp boot/vmlinuz-* "$guest/kernel"

# VFIO's modules are left for the driver's pod to load.
release=$(ls usr/lib/modules)
cp -r --parents -t "$root" "usr/lib/modules/$release"/{modules.*,kernel/{drivers/{iommu,vfio},virt}}
chroot "$root" /usr/sbin/depmod "$release"

# The initramfs loads every other module that the guest needs, numbered in the order they load.
n=10
for name in virtio_blk failover net_failover virtio_net crc16 crc32c_generic mbcache jbd2 ext4 overlay \
    netfs 9pnet 9pnet_virtio 9p nvme-auth nvme-keyring nvme-core nvme veth; do
    n=$((n + 1))
    find . -name "$name.ko.xz" -exec sh -c 'xz -dc "$0" > "$1"' {} "../initramfs/modules/$n-$name.ko" \;
done
cd ../initramfs
cp "$guest/busybox" bin/
cat > init <<'INIT'
#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t devtmpfs devtmpfs /dev
for module in /modules/*.ko; do insmod "$module"; done
mount -t ext4 /dev/vda /new
mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000 share /new/share
mount --move /dev /new/dev
exec switch_root /new /bin/sh /share/init.sh
INIT
chmod +x init
find . | bin/busybox cpio -o -H newc > "$guest/initramfs"

rm -rf "$scratch"
