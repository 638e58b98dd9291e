"""The image, in the chart's own DaemonSet and Deployment, under a real kubelet and containerd."""

import json
import re
import statistics
import time

import pytest

from slotwise import Client
from tests.suites.kubelet.guest import BUSYBOX, NAME, Guest
from tests.support.kubernetes import ControlPlane, request
from tests.support.kubevirt import METADATA_FOLDER, find_host_device
from tests.support.processes import User, eventually

CPU, MEMORY = ("node-1", "cpu"), ("node-1", "memory")
DRIVE = ("node-1", "slotwise.local/PCI_DEVICE")
MIB = 2**20


def slowly(probe):
    return eventually(probe, 400, 0.1)


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("cluster"), "DRAPartitionableDevices=true") as cluster:
        cluster.start("deployment", "replicaset", "persistentvolume-binder")
        vm, user = Guest(cluster), User(tmp_path_factory.mktemp("home"))
        user.environment["SLOTWISE_AGENTS_TOKEN"] = "for-agents"
        cluster.run("kubectl", "create", "namespace", "slotwise")
        cluster.run(
            "kubectl",
            "-n",
            "slotwise",
            "create",
            "secret",
            "generic",
            "ledger",
            "--from-literal=agents-token=for-agents",
        )
        # The root disk is selected too, to show that a pod's agent knows what the host has mounted.
        rules = [
            {"match": {"kind": "nvme"}, "reset": False, "erase": False},
            {"match": {"pci_class": "0100"}},
        ]
        values = {
            "driver": {"config": {"devices": rules}},
            "topology": {"kubeletPort": vm.kubelet_port, "sleepInterval": 0},
            "ledger": {"url": "http://10.96.0.100:7568", "tokenSecret": "ledger"},
        }
        with (
            user.serving(f"127.0.0.1:{vm.ledger_port}"),
            Client(user.url, token=user.token) as vm.ledger,
            vm.running(),
        ):
            cluster.install(values)
            slowly(lambda: agent_pod(cluster))
            yield vm
            print(log_of(cluster, agent_pod(cluster)))


def agent_pod(cluster):
    return ready_pod(cluster, "node")


def ready_pod(cluster, component):
    """Its name, once it is ready."""
    selector = {"labelSelector": f"app.kubernetes.io/component={component}"}
    for listed in cluster.http.get("/api/v1/namespaces/slotwise/pods", params=selector).json()["items"]:
        statuses = listed["status"].get("containerStatuses", ())
        assert not any(each["restartCount"] for each in statuses), json.dumps(statuses, indent=1)
        if statuses and statuses[0]["ready"] and "deletionTimestamp" not in listed["metadata"]:
            return listed["metadata"]["name"]
    return None


def log_of(cluster, pod):
    """Or an error, while the kubelet is away."""
    return cluster.http.get(f"/api/v1/namespaces/slotwise/pods/{pod}/log").text


def run_in(cluster, pod, *words):
    return cluster.run("kubectl", "-n", "slotwise", "exec", pod, "--", *words)


def start(cluster, name, resources, **more):
    container = {"name": "main", "image": BUSYBOX, "resources": resources}
    cluster.create(
        "pods",
        name,
        spec={"hostNetwork": True, "terminationGracePeriodSeconds": 1, "containers": [container], **more},
    )


def end(cluster, name):
    cluster.delete("pods", name)
    slowly(lambda: cluster.get("pods", name) is None)


def start_with_drive(cluster, name):
    cluster.create(
        "claims", name, spec={"devices": {"requests": [request("drive", "device", "kind == 'nvme'")]}}
    )
    start(
        cluster,
        name,
        {"claims": [{"name": "it"}]},
        resourceClaims=[{"name": "it", "resourceClaimName": name}],
    )
    slowly(lambda: cluster.is_ready("pods", name))


def reads_its_drive(cluster, name):
    script = "echo $SLOTWISE_DRIVE_PCI_ADDRESSES; head -c 512 /dev/nvme0n1 | wc -c"
    return cluster.run("kubectl", "exec", name, "--", "sh", "-c", script).split() == ["0000:81:00.0", "512"]


def test_the_node_is_published_without_its_root_disk(guest):
    cluster = guest.cluster
    (drive,) = slowly(lambda: cluster.units(NAME)).values()
    assert (drive["numa"], drive["resource.kubernetes.io/pcieRoot"]) == (1, "pci0000:80")
    assert "/dev/vda is mounted on /" in (
        cause.detail for each in guest.ledger.devices() for cause in each.causes
    )
    slowly(lambda: DRIVE in cluster.zones(NAME))
    found = cluster.zones(NAME)
    assert (found["node-0", "cpu"], found[CPU], found["node-1", "hugepages-2Mi"]) == (
        (2, 0, 0),
        (2, 2, 2),
        (32 * MIB,) * 3,
    )
    assert cluster.get("topologies", NAME)["topologyPolicies"] == ["SingleNUMANodeContainerLevel"]


def test_a_guaranteed_pod_lowers_its_zone_and_deleting_it_restores_that(guest):
    cluster, delays, starts = guest.cluster, [], []
    before = cluster.zones(NAME)[MEMORY][2]
    for name in "abcde":
        began = time.monotonic()
        start(cluster, name, {"limits": {"cpu": 1, "memory": "64Mi"}})
        slowly(
            lambda: (
                (cluster.zones(NAME)[CPU], cluster.zones(NAME)[MEMORY][2]) == ((2, 2, 1), before - 64 * MIB)
            )
        )
        delays.append(time.monotonic() - began)
        slowly(lambda pod_name=name: cluster.is_ready("pods", pod_name))
        starts.append(time.monotonic() - began)
        end(cluster, name)
        slowly(lambda: (cluster.zones(NAME)[CPU], cluster.zones(NAME)[MEMORY][2]) == ((2, 2, 2), before))
    print(f"\nFrom a pod's creation to its zone: {sorted(round(delay, 1) for delay in delays)} s")
    print(f"To its being ready: median {statistics.median(starts):.1f} s")


def test_a_pod_keeps_its_device_while_the_driver_and_the_kubelet_restart(guest):
    cluster = guest.cluster

    def holders():
        return [holder.label for device in guest.ledger.devices() for holder in device.resource_claims]

    start_with_drive(cluster, "first")
    assert reads_its_drive(cluster, "first")
    slowly(lambda: cluster.zones(NAME).get(DRIVE) == (1, 1, 0) and holders() == ["default/first"])

    old = agent_pod(cluster)
    cluster.run("kubectl", "-n", "slotwise", "delete", "pod", old, "--wait=false")
    slowly(lambda: agent_pod(cluster) not in (None, old))
    assert reads_its_drive(cluster, "first") and holders() == ["default/first"]

    new = agent_pod(cluster)
    guest.run("kill -9 $(cat /run/kubelet.pid)")
    eventually(lambda: log_of(cluster, new).count("registered with the kubelet") == 2, 400, 2)
    assert reads_its_drive(cluster, "first")

    end(cluster, "first")
    slowly(lambda: cluster.zones(NAME).get(DRIVE) == (1, 1, 1) and not holders())
    assert guest.run("ls /run/cdi") == ""
    start_with_drive(cluster, "second")
    assert reads_its_drive(cluster, "second")
    end(cluster, "second")
    print(f"\nThe driver and exporter: {memory(guest)}")


@pytest.mark.parametrize("source", ["resourceClaimName", "resourceClaimTemplateName"])
def test_a_vms_pod_finds_its_vfio_node_and_the_metadata_that_kubevirt_reads(guest, source):
    cluster, name, pod_claim = guest.cluster, source.lower(), {"name": "devices", source: "for-vm"}
    devices = {
        "requests": [request("drive", "device", "kind == 'nvme'")],
        "config": [{"opaque": {"driver": "slotwise.local", "parameters": {"attach": "vm"}}}],
    }
    if source == "resourceClaimName":
        cluster.create("claims", "for-vm", spec={"devices": devices})
    else:
        cluster.create("templates", "for-vm", spec={"spec": {"devices": devices}})

    def in_pod(script):
        return cluster.run("kubectl", "exec", name, "--", "sh", "-c", script)

    def read_link(link):
        return guest.run(f"basename $(readlink /sys/bus/pci/devices/0000:81:00.0/{link})").strip()

    # KubeVirt's pods name the request, and run as this user.
    claims = {"claims": [{"name": "devices", "request": "drive"}]}
    start(cluster, name, claims, resourceClaims=[pod_claim], securityContext={"runAsUser": 107})
    slowly(lambda: cluster.is_ready("pods", name))
    assert read_link("driver") == "vfio-pci"
    assert in_pod("ls /dev/vfio").split() == [group := read_link("iommu_group"), "vfio"]
    assert in_pod(f"exec 3<> /dev/vfio/vfio 4<> /dev/vfio/{group} && echo opened") == "opened\n"
    files = {path: in_pod(f"cat {path}") for path in in_pod(f"ls {METADATA_FOLDER}/*/*/*/*").split()}
    print(f"\n{json.dumps(files)}")
    assert find_host_device(files, pod_claim, "drive") == ("pci", "0000:81:00.0")

    end(cluster, name)
    slowly(lambda: cluster.zones(NAME).get(DRIVE) == (1, 1, 1))
    assert read_link("driver") == "nvme"
    assert guest.run("find /run/cdi /var/lib/kubelet/plugins/slotwise.local -type f") == ""


def test_the_drivers_pod_has_its_programs_and_runs_the_hosts_sriov_manage(guest):
    cluster, pod = guest.cluster, agent_pod(guest.cluster)
    run_in(cluster, pod, "sh", "-ec", "for name in ip mknod modprobe nvme; do command -v $name; done")
    guest.run(
        "mkdir /usr/lib/nvidia && cd /usr/lib/nvidia && touch sriov-manage && chmod +x sriov-manage && "
        "printf '#!/bin/sh\\nls /usr/bin/kubelet' > sriov-manage"
    )
    program = (
        "import pathlib, subprocess; from slotwise.hardware.nvidia.sriov_manage import find_command;"
        "subprocess.run(find_command(pathlib.Path('/')), check=True)"
    )
    assert run_in(cluster, pod, "python", "-c", program) == "/usr/bin/kubelet\n"


def test_the_servers_pod_hears_from_the_driver_and_keeps_its_ledger(guest):
    cluster = guest.cluster
    guest.run("mkdir /var/lib/ledger")
    this_node = {"key": "kubernetes.io/hostname", "operator": "In", "values": [NAME]}
    volume = {
        "capacity": {"storage": "10Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": "/var/lib/ledger"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [this_node]}]}},
    }
    cluster.create("volumes", "ledger", spec=volume)
    old_agent = agent_pod(cluster)
    cluster.install({"server": {"enabled": True}, "ledger": {"url": ""}}, "--reuse-values")
    guest.run(
        f"date -s @{int(time.time()) + 1}"
    )  # Its clock lags, and the new certificate is valid from now.
    server = slowly(lambda: ready_pod(cluster, "server"))
    slowly(lambda: agent_pod(cluster) not in (None, old_agent))

    def slotwise(pod, *words):
        settings = "SLOTWISE_URL=https://localhost:7568", "SLOTWISE_CA_FILE=/etc/slotwise-tls/ca.crt"
        return run_in(cluster, pod, "env", *settings, "slotwise", *words)

    slowly(lambda: "0000:81:00.0" in slotwise(server, "devices", "--json"))
    slotwise(server, "hosts", "label", NAME, "rack=kept")
    cluster.run("kubectl", "-n", "slotwise", "delete", "pod", server)
    assert "kept" in slotwise(slowly(lambda: ready_pod(cluster, "server")), "hosts", "show", NAME)


def test_the_exporter_alone_needs_no_privilege(guest):
    cluster = guest.cluster
    old = agent_pod(cluster)
    cluster.install(
        {
            "driver": {"enabled": False},
            "topology": {
                "kubeletPort": guest.kubelet_port,
                "kubeletCertificate": "/var/lib/kubelet/pki/kubelet.crt",
            },
            "nodes": {"hostNetwork": True},
        }
    )
    slowly(lambda: agent_pod(cluster) not in (None, old))
    cluster.delete("topologies", NAME)
    slowly(lambda: cluster.zones(NAME).get(CPU) == (2, 2, 2))
    print(f"\nThe exporter alone: {memory(guest)}")


def memory(guest):
    status = guest.run("cat /proc/$(ps | awk '/[s]lotwise kubernetes/ {print $1; exit}')/status")
    resident, anonymous = (
        int(re.search(rf"{key}:\s*(\d+)", status)[1]) // 1024 for key in ("VmRSS", "RssAnon")
    )
    return f"{resident} MiB resident, of which {anonymous} are not files"
