"""Reading the specs of NVIDIA's container toolkit, in the shapes that its versions write."""

import pytest

from slotwise import BadInput
from slotwise.agent.containers.nvidia_toolkit import find_toolkit_spec
from slotwise.agent.containers.specs import build_spec
from slotwise.model.handles import Handle
from tests.support.bench import add_nodes
from tests.support.containers import (
    DRIVER_VERSION,
    HOOK,
    SOCKET,
    edits_given,
    install_toolkit,
    save_toolkit_spec,
    toolkit_spec,
)

ADDRESSES = ("0000:3b:00.0", "0000:5e:00.0")
LIBCUDA = f"/usr/lib/x86_64-linux-gnu/libcuda.so.{DRIVER_VERSION}"
OWN_NODES = ("/dev/dri/card1", "/dev/nvidia1", "/dev/nvidiactl", "/dev/nvidia-uvm")
SECOND_GPU = Handle("pci", address=ADDRESSES[1], device_nodes=OWN_NODES)
# Version 1.12 sorts its keys, gives every node a hostPath, and sets no variable.
OLD_SPEC = f"""---
cdiVersion: 0.5.0
containerEdits:
  deviceNodes:
  - {{hostPath: /dev/nvidia-uvm-tools, path: /dev/nvidia-uvm-tools}}
  hooks:
  - args: [nvidia-ctk, hook, chmod, --mode, "755", --path, /dev/dri]
    hookName: createContainer
    path: {HOOK}
  mounts:
  - containerPath: {LIBCUDA}
    hostPath: {LIBCUDA}
    options: [ro, nosuid, nodev, bind]
devices:
- containerEdits:
    deviceNodes:
    - {{hostPath: /dev/nvidia0, path: /dev/nvidia0}}
  name: gpu0
kind: nvidia.com/gpu
"""


@pytest.fixture
def root(tmp_path):
    add_nodes(tmp_path, *OWN_NODES, "/dev/nvidia0", "/dev/dri/card0", "/dev/nvidia-uvm-tools", LIBCUDA, HOOK)
    return tmp_path


def merged(root, handle=SECOND_GPU):
    return build_spec(root, "job", [handle], find_toolkit_spec(root, "/var/run/cdi"))


def given(root, handle=SECOND_GPU):
    return edits_given((merged(root, handle), "job"))


@pytest.mark.parametrize("name", ["/var/run/cdi/nvidia.yaml", "/etc/cdi/gpus.json"])
def test_a_gpu_gets_the_shared_edits_and_its_own_hooks(root, name):
    install_toolkit(root, toolkit_spec(*ADDRESSES), name)
    edits = given(root)
    assert edits["nodes"] == {*OWN_NODES, "/dev/nvidia-uvm-tools"}  # nvidia-modeset is not loaded.
    assert edits["mounts"] == {LIBCUDA, SOCKET, "/dev/null"}
    assert edits["env"]["NVIDIA_CTK_LIBCUDA_DIR"] == "/usr/lib/x86_64-linux-gnu"
    assert [words[0] for words in edits["hooks"]] == ["create-symlinks", "update-ldcache", "create-symlinks"]
    assert edits["hooks"][2][2] == "../card1::/dev/dri/by-path/pci-0000:5e:00.0-card"


def test_no_number_is_copied_nor_a_field_that_an_older_runtime_rejects(root):
    install_toolkit(root, toolkit_spec(*ADDRESSES))
    spec = merged(root)
    assert spec["cdiVersion"] == "0.5.0"
    assert spec["containerEdits"]["deviceNodes"] == [{"path": "/dev/nvidia-uvm-tools"}]
    assert "additionalGids" not in str(spec)


def test_an_old_toolkits_spec(root):
    save_toolkit_spec(root, {}).write_text(OLD_SPEC)
    edits = given(root)
    assert (edits["nodes"], edits["mounts"]) == (
        {*OWN_NODES, "/dev/nvidia-uvm-tools"},
        {LIBCUDA, "/dev/null"},
    )
    assert edits["hooks"] == [["hook", "chmod", "--mode", "755", "--path", "/dev/dri"]]
    assert edits["env"]["NVIDIA_VISIBLE_DEVICES"] == "void"


def test_another_gpu_does_not_come_in_through_the_shared_edits(root):
    others = ["/dev/nvidia0", "/dev/dri/card0", "/dev/nvidia-caps/nvidia-cap12"]
    others.append("/dev/nvidia-caps-imex-channels/channel0")
    add_nodes(root, *others)
    spec = toolkit_spec(*ADDRESSES)
    shared = spec["containerEdits"]
    shared["deviceNodes"] += [{"path": node} for node in others]
    shared["mounts"] += [{"hostPath": path, "containerPath": path} for path in (*others, "/dev/dri", "/dev")]
    shared["env"] = ["NVIDIA_VISIBLE_DEVICES=all", "CUDA_VISIBLE_DEVICES=0"]
    save_toolkit_spec(root, spec)
    edits = given(root)
    assert (edits["nodes"], edits["mounts"]) == (
        {*OWN_NODES, "/dev/nvidia-uvm-tools"},
        {LIBCUDA, "/dev/null"},
    )
    assert (edits["env"]["NVIDIA_VISIBLE_DEVICES"], "CUDA_VISIBLE_DEVICES" in edits["env"]) == ("void", False)


def test_a_gpu_whose_minor_has_changed_gets_no_hook_of_the_gpu_that_had_it(root):
    install_toolkit(root, toolkit_spec(*reversed(ADDRESSES)))
    assert "by-path" not in str(given(root)["hooks"])


def test_the_socket_of_a_daemon_that_has_stopped_is_left_out(root):
    install_toolkit(root)
    (root / SOCKET[1:]).unlink()
    assert given(root)["mounts"] == {LIBCUDA, "/dev/null"}


def test_the_gpu_operators_spec_serves_if_there_is_no_other(root):
    spec = toolkit_spec(*ADDRESSES, libraries="/usr/lib64") | {"kind": "management.nvidia.com/gpu"}
    spec["containerEdits"]["mounts"][1]["hostPath"] = in_driver_root = f"/run/nvidia/driver{LIBCUDA}"
    install_toolkit(root, spec, "/var/run/cdi/management.nvidia.com-gpu.yaml")
    assert in_driver_root in given(root)["mounts"] and "/dev/nvidia0" not in given(root)["nodes"]
    install_toolkit(root, name="/etc/cdi/nvidia.yaml")
    assert LIBCUDA in given(root)["mounts"]


def test_a_spec_that_is_generated_again_is_followed_and_a_stale_one_passed_over(root):
    install_toolkit(root, name="/etc/cdi/nvidia.yaml")
    save_toolkit_spec(root, toolkit_spec(version="535.54.03"))
    assert LIBCUDA in given(root)["mounts"]
    install_toolkit(root, toolkit_spec(version="580.65.06"))
    assert LIBCUDA.replace(DRIVER_VERSION, "580.65.06") in given(root)["mounts"]


def test_a_pod_reads_the_hosts_files_and_follows_their_links_there(root):
    host = root / "proc/1/root"
    install_toolkit(host, toolkit_spec(version="580.65.06"), "/run/cdi/nvidia.yaml")
    (host / "var").mkdir()
    (host / "var/run").symlink_to("/run")
    assert LIBCUDA.replace(DRIVER_VERSION, "580.65.06") in given(root)["mounts"]


@pytest.mark.parametrize(
    ("path", "text", "cause"),
    [
        ("var/run/cdi/nvidia.yaml", None, "Install the NVIDIA Container Toolkit"),
        ("var/run/cdi/nvidia.yaml", "kind: k8s.device-plugin.nvidia.com/gpu", "no CDI spec has NVIDIA's"),
        ("var/run/cdi/nvidia.yaml", "kind: nvidia.com/gpu", "it has no libcuda.so"),
        ("var/run/cdi/nvidia.yaml", "kind: nvidia.com/gpu\ndevices: [", "not valid YAML"),
        ("var/run/cdi/nvidia.yaml", "kind: nvidia.com/gpu\ndevices: 7", "is no CDI spec"),
        (LIBCUDA[1:], None, f"{LIBCUDA} does not exist"),
        (HOOK[1:], None, f"{HOOK} does not exist"),
        ("sys/module/nvidia/version", "580.65.06\n", f"driver {DRIVER_VERSION}, but 580.65.06 is loaded"),
    ],
)
def test_a_spec_that_cannot_work_is_refused_with_the_fix(root, path, text, cause):
    install_toolkit(root)
    add_nodes(root, f"/{path}")
    (root / path).write_text(text) if text else (root / path).unlink()
    with pytest.raises(BadInput) as refusal:
        merged(root)
    assert cause in refusal.value.detail
    assert "`nvidia-ctk cdi generate --output=/var/run/cdi/nvidia.yaml`" in refusal.value.detail
