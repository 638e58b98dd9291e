# The guest's first process: containerd and a kubelet, which is started again whenever it ends.
# shellcheck shell=sh
[ $$ = 1 ] || { echo "this runs only as a guest's init" >&2; exit 1; }
export PATH=/usr/sbin:/usr/bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t tmpfs tmpfs /run
mkdir -p /dev/pts /dev/shm /etc/containerd /etc/cni/net.d /var/lib/kubelet
ln -sfn /run /var/run
mount -t devpts devpts /dev/pts
mount -t tmpfs tmpfs /dev/shm
mount --make-rshared /

# Under this name, the API server reaches the kubelet through the forwarded port.
hostname localhost
echo '127.0.0.1 localhost' > /etc/hosts
# There is no DNS and no kube-proxy, so the Service's name leads straight to the one address that a pod can get.
echo '10.244.0.2 slotwise.slotwise.svc' >> /etc/hosts
: > /etc/resolv.conf
echo 'root:x:0:0::/root:/bin/sh' > /etc/passwd
echo 'root:x:0:' > /etc/group
tr -d - < /proc/sys/kernel/random/uuid > /etc/machine-id
ip link set lo up
ip address add 10.96.0.15/24 dev eth0
ip link set eth0 up
ip route add default via 10.96.0.2
echo 16 > /sys/devices/system/node/node1/hugepages/hugepages-2048kB/nr_hugepages

cat > /etc/containerd/config.toml <<'END'
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/busybox:1"
enable_cdi = true
disable_apparmor = true
cni.bin_dir = "/usr/lib/cni"
END
cat > /etc/cni/net.d/pods.conflist <<'END'
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.244.0.0/30"}}]}
END
export GOMAXPROCS=1  # Go's idle threads spin, which is costly under emulation.
containerd > /share/containerd.log 2>&1 &
until ctr -n k8s.io images import /share/busybox.tar; do sleep 1; done

while :; do
    kubelet --config=/share/kubelet.json --kubeconfig=/share/kubeconfig --node-ip=10.96.0.15 --housekeeping-interval=1m \
        -v=2 >> /share/kubelet.log 2>&1 &
    echo $! > /run/kubelet.pid
    wait $!
done &

while sleep 2; do
    for job in /share/jobs/*.sh; do
        [ -f "$job" ] || continue
        mv "$job" "$job.taken"
        (sh "$job.taken" > "$job.out" 2>&1; echo $? > "$job.status") &
    done
done
