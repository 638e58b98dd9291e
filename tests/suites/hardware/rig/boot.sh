#!/bin/bash
# Run a command as root in a throw-away guest with a real kernel and emulated hardware, and exit with its status.
#
#   boot.sh FOLDER COMMAND [ARGUMENT...]      FOLDER is what build.sh made
#
# The guest sees the host's files, but its writes are lost. It starts in the current directory, and its only
# network is loopback.
#
#   GUEST_ACCEL    kvm or tcg. Default: kvm if build.sh found that it works
#   GUEST_TIMEOUT  seconds for the boot and the command. Default: 2400
#   GUEST_APPEND   more kernel arguments, such as intel_iommu=off
#
# Status 124: it timed out. 125: the guest stopped without a result.
set -euo pipefail
[ $# -ge 2 ] || { echo "usage: $0 FOLDER COMMAND [ARGUMENT...]" >&2; exit 125; }
[ -f "$1/initramfs" ] || { echo "$0: run build.sh $1 first" >&2; exit 125; }
rig=$(dirname "$(realpath "$0")")
guest=$(realpath "$1")
root=$guest/root
shift

job=$(mktemp -d)
pid=
trap '[ -z "$pid" ] || kill "$pid" 2>/dev/null || true; wait; rm -rf "$job"' EXIT
cp "$rig/init.sh" "$job/"
touch "$job/output"
{
    printf 'export PATH=/usr/sbin:/usr/bin:%q HOME=/root LANG=C.UTF-8\n' "$PATH"
    printf 'cd %q && exec' "$PWD"
    printf ' %q' "$@"
} > "$job/command"

# shellcheck source=tests/suites/hardware/rig/machine.sh
source "$rig/machine.sh"
share=local,security_model=none,multidevs=remap
# shellcheck disable=SC2054
qemu=(
    env "LD_LIBRARY_PATH=$root/usr/lib/x86_64-linux-gnu" "$root/usr/bin/qemu-system-x86_64" "${machine[@]}"
    -nodefaults -no-user-config -display none -no-reboot -serial "file:$job/console"
    -L "$root/usr/share/qemu" -L "$root/usr/share/seabios" -kernel "$guest/kernel" -initrd "$guest/initramfs"
    -append "console=ttyS0 quiet panic=-1 intel_iommu=on iommu=pt mitigations=off no_timer_check maxcpus=1 slotwise.guest=1 ${GUEST_APPEND:-}"
    -fsdev "$share,id=host,path=/,readonly=on" -device virtio-9p-pci,fsdev=host,mount_tag=host,bus=pcie.0,addr=2
    -fsdev "$share,id=job,path=$job" -device virtio-9p-pci,fsdev=job,mount_tag=job,bus=pcie.0,addr=3
    -fsdev "$share,id=packages,path=$root,readonly=on" -device virtio-9p-pci,fsdev=packages,mount_tag=packages,bus=pcie.0,addr=5
)

# Starts the guest, and fails unless it is ready within two minutes.
boot() {
    local accel=$1 deadline=$((SECONDS + 120)) cpu=${CPU:-max}
    [ "$accel" != kvm ] || cpu=host
    : > "$job/console"
    timeout -k 5 "${GUEST_TIMEOUT:-2400}" "${qemu[@]}" -accel "$accel" -cpu "$cpu" < /dev/null 2> "$job/qemu.log" &
    pid=$!
    until [ -e "$job/booted" ]; do
        if ! kill -0 "$pid" 2>/dev/null || ((SECONDS > deadline)) || grep -q 'detected stalls' "$job/console"; then
            kill "$pid" 2>/dev/null || true
            wait "$pid" || true
            pid=
            echo "The guest did not boot under $accel" >&2
            return 1
        fi
        sleep 0.2
    done
    echo "The guest is up under $accel after $SECONDS s" >&2
}

give_up() {
    tail -n 60 "$job/qemu.log" "$job/console" >&2
    exit "$1"
}

# A boot can stall on a busy host. The command is never repeated.
boot "${GUEST_ACCEL:-$(cat "$guest/accelerator")}" || boot "${GUEST_ACCEL:-tcg}" || give_up 125

tail -c +1 -f -s 0.2 --pid "$pid" "$job/output" &
status=0
wait "$pid" || status=$?
pid=
wait
[ ! -s "$job/status" ] || exit "$(cat "$job/status")"
echo "The guest stopped without a result (QEMU's status: $status)" >&2
give_up $((status == 124 ? 124 : 125))
