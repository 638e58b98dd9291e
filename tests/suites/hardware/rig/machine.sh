# The guest's hardware, as QEMU's arguments. Sourced by boot.sh, which sets $job.
# shellcheck shell=bash disable=SC2034,SC2054,SC2154
truncate -s 64M "$job"/{nvme0,nvme1,usb}.img
machine=(
    -machine q35,kernel-irqchip=split
    # Each node has two cores of two threads. init.sh leaves one CPU of each node online.
    -smp 8,sockets=2,cores=2,threads=2
    # With RAM above 4 GiB, SeaBIOS pads every bridge window and runs out of space.
    -m 2560M
    -object memory-backend-ram,id=m0,size=1280M -numa node,nodeid=0,cpus=0-3,memdev=m0
    -object memory-backend-ram,id=m1,size=1280M -numa node,nodeid=1,cpus=4-7,memdev=m1
    -numa dist,src=0,dst=1,val=21
    -device intel-iommu,intremap=on,caching-mode=on

    # Bus 00, no NUMA node: USB. The file shares take slots 2, 3 and 5.
    -device qemu-xhci,id=xhci,bus=pcie.0,addr=4
    -drive "if=none,id=usb,format=raw,file=$job/usb.img"
    -device usb-storage,bus=xhci.0,port=1,drive=usb,serial=USB0001
    -device usb-tablet,bus=xhci.0,port=2

    # Node 0, buses 40 and up: an SR-IOV NIC, an SR-IOV NVMe, a device alone in its group.
    -device pxb-pcie,id=pxb0,bus=pcie.0,addr=8,bus_nr=0x40,numa_node=0
    -device pcie-root-port,id=rp0,bus=pxb0,addr=0,chassis=1
    -device igb,bus=rp0,romfile=
    -device pcie-root-port,id=rp1,bus=pxb0,addr=1,chassis=2
    -device nvme-subsys,id=subsys0
    -device nvme,id=nvme0,bus=rp1,serial=NVME0000,subsys=subsys0,sriov_max_vfs=4,sriov_vq_flexible=8,sriov_vi_flexible=4,max_ioqpairs=12,msix_qsize=8
    -drive "if=none,id=ns0,format=raw,file=$job/nvme0.img"
    -device nvme-ns,bus=nvme0,drive=ns0
    -device pcie-root-port,id=rp2,bus=pxb0,addr=2,chassis=3
    -device edu,bus=rp2

    # Node 1, buses 80 and up: a switch (no ACS) with a plain NVMe and a
    # two-function card behind it, and a second SR-IOV NIC.
    -device pxb-pcie,id=pxb1,bus=pcie.0,addr=9,bus_nr=0x80,numa_node=1
    -device pcie-root-port,id=rp3,bus=pxb1,addr=0,chassis=4
    -device x3130-upstream,id=up,bus=rp3
    -device xio3130-downstream,id=down0,bus=up,addr=0,chassis=5
    -device xio3130-downstream,id=down1,bus=up,addr=1,chassis=6
    -drive "if=none,id=ns1,format=raw,file=$job/nvme1.img"
    -device nvme,bus=down0,serial=NVME0001,drive=ns1
    -device bochs-display,bus=down1,addr=0.0,multifunction=on,romfile=
    -device ich9-intel-hda,id=hda,bus=down1,addr=0.1
    -audiodev none,id=silence -device hda-output,bus=hda.0,audiodev=silence  # the driver wants a codec
    -device pcie-root-port,id=rp4,bus=pxb1,addr=1,chassis=7
    -device igb,bus=rp4,romfile=
)
