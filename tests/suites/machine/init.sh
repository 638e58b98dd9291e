#!/bin/busybox sh
# The guest's only process. It prints what its sysfs shows, a line for each thing, and powers off.
# shellcheck shell=sh disable=SC3045
/bin/busybox mkdir -p /sys /proc /dev
/bin/busybox mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev

[ -d /sys/firmware/efi ] && echo "FACT firmware uefi"
for node in /sys/devices/system/node/node*; do
    cpus=$(cat "$node/cpulist")
    read -r distances < "$node/distance"
    echo "FACT node ${node##*node} ${cpus:--} $distances"
done
for cpu in /sys/devices/system/cpu/cpu[0-9]*; do
    echo "FACT cpu ${cpu##*cpu} $(cat "$cpu/topology/thread_siblings_list")"
done
for device in /sys/bus/pci/devices/*; do
    read -r product < "$device/device"
    [ "$product" = 0x1110 ] || continue  # This is ivshmem. Its third BAR starts with the number that it was given.
    read -r node < "$device/numa_node"
    { read -r _; read -r _; read -r bar _; } < "$device/resource"
    echo 1 > "$device/enable"
    cd -P "$device" && echo "FACT device $(devmem "$bar" 32) $node $PWD"
done
dmesg | grep -E 'WARNING:|\[mem .*(no space|failed to assign)' | sed 's/^/FACT complaint /'
echo "FACT end"
poweroff -f
