# A createRuntime hook that moves an interface into the container whose state is on standard input.
#
#   move_interface.sh RECORD_FOLDER PCI_ADDRESS INTERFACE
#
# It is a shell script, and is copied into each spec, because a Kubernetes node has no Slotwise outside its pod.
# shellcheck shell=sh
set -eu
records=$1 address=$2 name=$3
pid=$(sed -n 's/.*"pid": *\([0-9][0-9]*\).*/\1/p')
namespace=$(readlink "/proc/$pid/ns/net")
[ "$namespace" != "$(readlink /proc/self/ns/net)" ] || exit 0

# The kernel returns the interface of a container that has just ended a moment later.
seconds=0
until readlink "/sys/class/net/$name" | grep -qF "/$address/"; do
    # The containers of a pod share one namespace, so another of them may have brought it.
    ! grep -qsxF "$namespace" "$records/$name:namespace" || exit 0
    seconds=$((seconds + 1))
    [ "$seconds" -le 10 ] || { echo "$name is not on the host: another container has it" >&2; exit 1; }
    sleep 1
done

if [ ! -e "$records/$name" ]; then
    mkdir -p "$records"
    folder=/sys/class/net/$name
    echo "$address $(cat "$folder/dev_port") $(cat "$folder/mtu") $(cat "$folder/address")" > "$records/$name"
fi
ip link set dev "$name" netns "$pid"
echo "$namespace" > "$records/$name:namespace"
nsenter --target "$pid" --net ip link set dev "$name" up
