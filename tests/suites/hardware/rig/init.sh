# Brings the guest up as far as a host would be, runs the job's command and powers off. There is no udevd.
# shellcheck shell=sh
set -e
export PATH=/usr/sbin:/usr/bin
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mkdir -p /dev/pts /dev/shm /dev/hugepages /etc/modprobe.d
mount -t devpts devpts /dev/pts
mount -t tmpfs tmpfs /dev/shm
mount -t hugetlbfs hugetlbfs /dev/hugepages
mount -t tmpfs tmpfs /etc/modprobe.d  # the host's blacklists and options are not the guest's
ln -s /proc/self/fd /dev/fd
ip link set lo up
echo '127.0.0.1 localhost guest' > /etc/hosts
hostname guest
# Each emulated CPU slows the others down, so the rest stay offline until a test needs them.
echo 1 > /sys/devices/system/cpu/cpu4/online

# Busybox's shell would prefer its own modprobe.
/sbin/modprobe -a nvme xhci_pci usb_storage usbhid igb igbvf snd_hda_intel vfio_pci vfio_iommu_type1 pci_stub mtty mdpy
# Disks, USB and sound probe in the background. boot.sh gives up if they never come.
until [ -e /dev/nvme0n1 ] && [ -e /dev/nvme1n1 ] && [ -e /sys/bus/usb/devices/1-2:1.0/driver ] &&
    [ -e /sys/bus/usb/devices/2-1:1.0/driver ] && [ -e /dev/snd/controlC0 ]; do
    usleep 100000
done

: > /run/job/booted
status=0
/bin/bash /run/job/command < /dev/null >> /run/job/output 2>&1 || status=$?
echo "$status" > /run/job/status
echo o > /proc/sysrq-trigger  # at once: a test may have left a driver stuck
sleep 60
