"""A stand-in for NVIDIA's C library, under the real nvidia-ml-py. Its state is a JSON file.

Run as `nvml.py STATE PROBE ARGUMENTS...`. It follows NVIDIA's documentation, and never met a GPU.
"""

import json
import runpy
import sys
import time
from ctypes import c_char_p, c_void_p, cast
from pathlib import Path
from uuid import UUID

import pynvml as nv


class Refusal(Exception):
    pass


def number(handle):
    return cast(handle, c_void_p).value


def point(reference, value):
    c_void_p.from_buffer(reference._obj).value = value


def put(reference, value):
    reference._obj.value = value


def put_address(info, address):
    info._obj.domain, info._obj.bus = int(address[:4], 16), int(address[5:7], 16)


def require(condition, code=nv.NVML_ERROR_NOT_SUPPORTED):
    if not condition:
        raise Refusal(code)
    return condition


class Library:
    """A handle is 1000 for each GPU, plus the id of a GPU instance."""

    def __init__(self, state):
        self.gpus, self.root = state["gpus"], Path(state["root"])

    def __getattr__(self, name):
        method = object.__getattribute__(self, name.removeprefix("nvml").split("_v")[0])

        def call(*arguments):
            try:
                method(*arguments)
            except Refusal as refusal:
                return refusal.args[0]
            return nv.NVML_SUCCESS

        return call

    def gpu(self, handle):
        return self.gpus[number(handle) // 1000 - 1]

    def is_on_driver(self, gpu):
        link = self.root / "sys/bus/pci/devices" / gpu["address"] / "driver"
        return link.is_symlink() and link.readlink().name == "nvidia"

    def far_end(self, handle, link):
        """A GPU's `links` has, for each one, "switch", "asleep", another GPU's address, or None if down."""
        links = require(self.gpu(handle).get("links"))
        require(link < len(links), nv.NVML_ERROR_INVALID_ARGUMENT)
        is_cut = any(gpu["address"] == links[link] and not self.is_on_driver(gpu) for gpu in self.gpus)
        return None if is_cut else links[link]

    def instance(self, handle):
        return next(
            instance for instance in self.gpu(handle)["instances"] if instance["id"] == number(handle) % 1000
        )

    def profile(self, handle, profile_id):
        return next(profile for profile in self.gpu(handle)["profiles"] if profile["id"] == profile_id)

    def vgpu_type(self, type_id):
        return next(
            vgpu_type for gpu in self.gpus for vgpu_type in gpu["types"] if vgpu_type["id"] == type_id
        )

    def capability(self, handle, name, minor):
        instance = self.instance(handle)["id"]
        folder = (
            self.root / f"proc/driver/nvidia/capabilities/gpu{self.gpu(handle)['minor']}/mig/gi{instance}"
        )
        (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / name / "access").write_text(
            f"DeviceFileMinor: {3 + 9 * instance + minor}\nDeviceFileMode: 292\n"
        )

    def InitWithFlags(self, _):
        pass

    def Shutdown(self):
        pass

    def DeviceGetCount(self, count):
        put(count, sum(map(self.is_on_driver, self.gpus)))

    def DeviceGetHandleByIndex(self, index, handle):
        gpu = list(filter(self.is_on_driver, self.gpus))[index.value]
        self.DeviceGetHandleByPciBusId(c_char_p(gpu["address"].encode()), handle)

    def DeviceGetHandleByPciBusId(self, address, handle):
        index = [gpu["address"] for gpu in self.gpus].index(address.value.decode())
        require(self.is_on_driver(self.gpus[index]), nv.NVML_ERROR_NOT_FOUND)
        require(not self.gpus[index].get("lost"), nv.NVML_ERROR_GPU_IS_LOST)
        point(handle, 1000 * (index + 1))

    def DeviceGetPciInfo(self, handle, info):
        put_address(info, self.gpu(handle)["address"])

    def DeviceGetName(self, handle, text, _):
        text.value = self.gpu(handle).get("model", "NVIDIA L4").encode()

    def DeviceGetTotalEccErrors(self, handle, error_type, counter_type, count):
        """A GPU's `ecc` counts errors by "corrected" or "uncorrected", and "volatile" or "aggregate"."""
        gpu = self.gpu(handle)
        require("health_error" not in gpu, gpu.get("health_error"))
        require("ecc" in gpu)
        counter = (
            ("corrected", "uncorrected")[error_type.value],
            ("volatile", "aggregate")[counter_type.value],
        )
        put(count, gpu["ecc"].get(" ".join(counter), 0))

    def DeviceGetRemappedRows(self, handle, *results):
        rows = require(self.gpu(handle).get("rows"))
        for name, result in zip(("correctable", "uncorrectable", "pending", "failed"), results, strict=True):
            put(result, rows.get(name, 0))

    def DeviceGetNvLinkState(self, handle, link, is_active):
        put(is_active, self.far_end(handle, link) not in (None, "asleep"))

    def DeviceGetFieldValues(self, handle, _, fields):
        (field,) = fields._obj
        assert field.fieldId == nv.NVML_FI_DEV_NVLINK_GET_STATE
        states = {None: nv.NVML_NVLINK_STATE_INACTIVE, "asleep": nv.NVML_NVLINK_STATE_SLEEP}
        field.value.uiVal = states.get(self.far_end(handle, field.scopeId), nv.NVML_NVLINK_STATE_ACTIVE)

    def DeviceGetNvLinkRemoteDeviceType(self, handle, link, device_type):
        is_switch = self.far_end(handle, link) in ("switch", "asleep")
        put(device_type, nv.NVML_NVLINK_DEVICE_TYPE_SWITCH if is_switch else nv.NVML_NVLINK_DEVICE_TYPE_GPU)

    def DeviceGetNvLinkRemotePciInfo(self, handle, link, info):
        put_address(info, require(self.far_end(handle, link)))

    def DeviceGetGpuFabricInfoV(self, handle, info):
        fabric = require(self.gpu(handle).get("fabric"))
        info._obj.clusterUuid[:] = UUID(fabric["uuid"]).bytes
        info._obj.cliqueId, info._obj.status = fabric["clique"], fabric.get("status", nv.NVML_SUCCESS)
        info._obj.state = fabric.get("state", nv.NVML_GPU_FABRIC_STATE_COMPLETED)

    def DeviceGetUUID(self, handle, text, _):
        gpu, instance = divmod(number(handle), 1000)
        text.value = (f"MIG-{gpu}-{instance}" if instance else f"GPU-{gpu}").encode()

    def DeviceGetModuleId(self, handle, module_id):
        put(module_id, self.gpu(handle).get("module_id", 0))

    def DeviceGetPersistenceMode(self, handle, mode):
        put(mode, self.gpu(handle).get("persistent", False))

    def DeviceSetPersistenceMode(self, handle, mode):
        require(not self.gpu(handle).get("busy"), nv.NVML_ERROR_IN_USE)
        self.gpu(handle)["persistent"] = bool(mode.value)

    def DeviceGetMinorNumber(self, handle, minor):
        put(minor, self.gpu(handle)["minor"])

    def DeviceGetComputeRunningProcesses(self, handle, count, found, kind="compute"):
        processes = self.gpu(handle).get(kind, [])
        room = count._obj.value
        put(count, len(processes))
        require(room >= len(processes), nv.NVML_ERROR_INSUFFICIENT_SIZE)
        for index, process in enumerate(processes):
            found[index].pid = process

    def DeviceGetGraphicsRunningProcesses(self, handle, count, found):
        self.DeviceGetComputeRunningProcesses(handle, count, found, "graphics")

    def DeviceGetP2PStatus(self, one, other, index, status):
        assert index == nv.NVML_P2P_CAPS_INDEX_NVLINK
        linked = self.gpu(other)["address"] in self.gpu(one)["peers"]
        put(status, nv.NVML_P2P_STATUS_OK if linked else nv.NVML_P2P_STATUS_NOT_SUPPORTED)

    def DeviceGetMigMode(self, handle, current, pending):
        require(self.gpu(handle)["profiles"])
        put(current, self.gpu(handle)["mig"] == "on")
        put(pending, self.gpu(handle)["mig"] != "off")

    def DeviceSetMigMode(self, handle, _, status):
        gpu = self.gpu(handle)
        if gpu.get("needs_reset") or gpu.get("busy"):
            put(status, nv.NVML_ERROR_IN_USE if gpu.get("busy") else nv.NVML_ERROR_RESET_REQUIRED)
        gpu["mig"] = "pending" if status._obj.value else "on"

    def DeviceGetGpuInstanceProfileInfoV(self, handle, index, info):
        require(index < 10, nv.NVML_ERROR_INVALID_ARGUMENT)
        require(index < len(self.gpu(handle)["profiles"]))
        profile = self.gpu(handle)["profiles"][index]
        info._obj.id, info._obj.name, info._obj.instanceCount = (
            profile["id"],
            f"MIG {profile['name']}",
            profile["most"],
        )

    def DeviceGetGpuInstancePossiblePlacements(self, handle, profile_id, places, count):
        profile = self.profile(handle, profile_id)
        put(count, len(profile["starts"]))
        for place, start in zip(places, profile["starts"], strict=False):
            place.start, place.size = start, profile["size"]

    def DeviceGetGpuInstances(self, handle, profile_id, found, count):
        ids = [
            instance["id"] for instance in self.gpu(handle)["instances"] if instance["profile"] == profile_id
        ]
        put(count, len(ids))
        for index, vgpu_id in enumerate(ids):
            found[index] = cast(number(handle) + vgpu_id, nv.c_nvmlGpuInstance_t)

    def DeviceCreateGpuInstanceWithPlacement(self, handle, profile_id, place, made):
        instances, start = self.gpu(handle)["instances"], place._obj.start
        new = {
            "id": min(set(range(1, 15)) - {instance["id"] for instance in instances}),
            "profile": profile_id,
            "start": start,
        }
        layout = [
            (self.profile(handle, instance["profile"]), instance["start"]) for instance in (*instances, new)
        ]
        require(is_legal(layout), nv.NVML_ERROR_INSUFFICIENT_RESOURCES)
        instances.append(new)
        point(made, number(handle) + new["id"])
        self.capability(made._obj, "", 0)

    def GpuInstanceGetInfo(self, handle, info):
        info._obj.id, info._obj.placement.start = self.instance(handle)["id"], self.instance(handle)["start"]

    def GpuInstanceDestroy(self, handle):
        require(not self.instance(handle).get("compute"), nv.NVML_ERROR_IN_USE)
        self.gpu(handle)["instances"].remove(self.instance(handle))

    def GpuInstanceGetComputeInstanceProfileInfoV(self, handle, index, _, info):
        require(index < int(self.profile(handle, self.instance(handle)["profile"])["name"][0]))
        info._obj.id = info._obj.sliceCount = index + 1

    def GpuInstanceGetComputeInstances(self, handle, profile_id, found, count):
        put(count, self.instance(handle).get("compute") == profile_id)
        found[0] = cast(number(handle), nv.c_nvmlComputeInstance_t)

    def GpuInstanceCreateComputeInstance(self, handle, profile_id, _):
        self.instance(handle)["compute"] = profile_id
        self.capability(handle, "ci0", 1)

    def ComputeInstanceDestroy(self, handle):
        require(not self.instance(handle).get("running"), nv.NVML_ERROR_IN_USE)
        del self.instance(handle)["compute"]

    def DeviceGetMaxMigDeviceCount(self, _, count):
        put(count, 7)

    def DeviceGetMigDeviceHandleByIndex(self, handle, index, device):
        usable = [instance for instance in self.gpu(handle)["instances"] if instance.get("compute")]
        require(index.value < len(usable), nv.NVML_ERROR_NOT_FOUND)
        point(device, number(handle) + usable[index.value]["id"])

    def DeviceGetGpuInstanceId(self, handle, found):
        put(found, self.instance(handle)["id"])

    def DeviceGetComputeInstanceId(self, _, found):
        put(found, 0)

    def DeviceGetHostVgpuMode(self, handle, mode):
        require(self.gpu(handle)["types"])
        put(mode, self.gpu(handle)["layout"] != "gpu")

    def DeviceGetSupportedVgpus(self, handle, count, ids):
        put(count, len(types := require(self.gpu(handle)["types"])))
        require(ids, nv.NVML_ERROR_INSUFFICIENT_SIZE)[:] = [vgpu_type["id"] for vgpu_type in types]

    def VgpuTypeGetName(self, type_id, text, _):
        text.value = self.vgpu_type(type_id)["name"].encode()

    def VgpuTypeGetFramebufferSize(self, type_id, size):
        put(size, self.vgpu_type(type_id)["size"] << 30)

    def VgpuTypeGetMaxInstances(self, _, type_id, most):
        put(most, self.vgpu_type(type_id)["most"])

    def VgpuTypeGetGpuInstanceProfileId(self, type_id, profile):
        put(profile, self.vgpu_type(type_id).get("profile", 0xFFFFFFFF))

    def DeviceGetVgpuTypeSupportedPlacements(self, _, type_id, places):
        vgpu_type = self.vgpu_type(type_id)
        places._obj.placementSize, places._obj.count = vgpu_type["size"], len(vgpu_type["starts"])
        for index, start in enumerate(vgpu_type["starts"]):
            places._obj.placementIds[index] = start

    def DeviceGetVgpuHeterogeneousMode(self, handle, mode):
        mode._obj.mode = self.gpu(handle)["mixed"]

    def DeviceSetVgpuHeterogeneousMode(self, handle, mode):
        require(not self.gpu(handle).get("busy"), nv.NVML_ERROR_IN_USE)
        self.gpu(handle)["mixed"] = bool(mode._obj.mode)


def is_legal(layout):
    """Whether the driver takes these (profile, start) together."""
    cells = [cell for profile, start in layout for cell in range(start, start + profile["size"])]
    return (
        len(cells) == len(set(cells))
        and all(start in profile["starts"] for profile, start in layout)
        and sum("+me" in profile["name"] for profile, _ in layout) <= 1
    )


if __name__ == "__main__":
    path, sys.argv = Path(sys.argv[1]), sys.argv[2:]
    state = json.loads(path.read_text())
    with path.with_suffix(".log").open("a") as log:
        print(sys.argv[1], file=log)
    time.sleep(state.get("hangs", 0))
    nv.nvmlLib = Library(state)
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    finally:
        if sys.argv[1] != "read":  # others read it meanwhile
            path.with_suffix(".new").write_text(json.dumps(state))
            path.with_suffix(".new").replace(path)
