"""What a container sees when it is given several CDI devices, of which the last one's variables stand."""

import pytest

from slotwise.attach.cdi import build_cdi_attachment, cdi_spec
from slotwise.model.handles import Handle
from tests.support.containers import edits_given


def nvidia(minor):
    variables = dict.fromkeys(("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"), f"GPU-{minor}")
    return Handle("pci", device_nodes=(f"/dev/nvidia{minor}", "/dev/nvidiactl"), variables=variables)


def amd(minor, is_named=True):
    variables = {"ROCR_VISIBLE_DEVICES": f"GPU-{minor}"} if is_named else {}
    return Handle("pci", device_nodes=(f"/dev/dri/renderD{minor}", "/dev/kfd"), variables=variables)


def names_in(spec):
    return [device["name"] for device in spec["devices"]]


@pytest.mark.parametrize(
    ("requests", "suffix"),
    [((None, None), ".combined"), (("first", "second"), "")],
    ids=["claims", "requests"],
)
@pytest.mark.parametrize("gpu", [nvidia, amd])
def test_no_cdi_device_hides_the_gpus_of_another(gpu, requests, suffix):
    first, second = cdi_spec("a", [gpu(0)], requests[0]), cdi_spec("b", [gpu(1)], requests[1])
    given = edits_given((first, f"a{suffix}"), (second, f"b{suffix}"))
    assert given["nodes"] == {*gpu(0).device_nodes, *gpu(1).device_nodes}
    lists = {name: value for name, value in given["env"].items() if name.endswith("_VISIBLE_DEVICES")}
    assert lists == ({"NVIDIA_VISIBLE_DEVICES": "void"} if gpu is nvidia else {})


def test_each_request_of_a_pod_has_variables_of_its_own():
    given = edits_given((cdi_spec("a", [amd(0)], "big-gpu"), "a"), (cdi_spec("b", [amd(1)], "aux"), "b"))
    assert given["env"] == {
        "SLOTWISE_BIG_GPU_DEVICE_NODES": "/dev/dri/renderD0,/dev/kfd",
        "SLOTWISE_AUX_DEVICE_NODES": "/dev/dri/renderD1,/dev/kfd",
    }


@pytest.mark.parametrize(
    ("request_name", "names"), [(None, ("job.combined", "job")), ("gpu", ("job", "job.only"))]
)
def test_a_claim_and_a_requests_variant_only_list_all_the_gpus_of_each_vendor(request_name, names):
    spec = cdi_spec("job", [nvidia(0), amd(128), nvidia(3), amd(129)], request_name)
    plain, only = (edits_given((spec, name)) for name in names)
    lists = {"CUDA_VISIBLE_DEVICES": "GPU-0,GPU-3", "ROCR_VISIBLE_DEVICES": "GPU-128,GPU-129"}
    assert only == plain | {"env": plain["env"] | lists}


def test_there_is_no_variant_only_if_a_gpu_has_no_name():
    assert "job.only" not in names_in(cdi_spec("job", [nvidia(0), amd(128, is_named=False)], "gpu"))


def test_a_request_has_every_variant_since_its_claim_may_ask_for_any():
    disk = Handle("pci", device_nodes=("/dev/nvme0n1",))
    assert names_in(cdi_spec("job", [disk])) == ["job", "job.combined"]
    assert names_in(cdi_spec("job", [disk], "disk")) == ["job", "job.net", "job.only"]


@pytest.mark.parametrize(
    ("handle", "is_written", "has_device", "problem"),
    [
        (nvidia(0), True, True, "give podman the CDI device slotwise.local/claim=job"),
        (nvidia(0), False, False, "run `slotwise attach --format cdi` there"),
        (Handle("pci", device_nodes=("/dev/infiniband/uverbs0",)), False, False, "modprobe rdma_ucm"),
        (Handle("mig", cdi_problem="the toolkit is missing"), True, False, "on box, the toolkit is missing"),
    ],
)
def test_a_server_hands_over_no_spec_that_cannot_work(handle, is_written, has_device, problem):
    attached = build_cdi_attachment("job", [amd(0), handle], "box", is_written_on_host=is_written)
    assert (attached.spec, bool(attached.device)) == (None, has_device)
    assert problem in attached.problem
