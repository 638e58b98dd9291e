"""Calls NVML, as a separate program. The module `nvml` says why, runs it, and decodes what it prints.

    probe.py read [ADDRESS...]                      Print every GPU, as one line of JSON.
    probe.py enable-mig|mix-sizes ADDRESS           Switch on MIG, or vGPUs of mixed sizes.
    probe.py persist ADDRESS                        Switch on the driver's own persistence mode.
    probe.py create|destroy ADDRESS PROFILE START   Create or destroy a MIG instance.

It imports nothing of Slotwise, so that it starts quickly. NVML's handles and structures are typed `Any`.
"""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from ctypes import byref, c_uint
from typing import Any
from uuid import UUID

try:
    import pynvml as nv
except ImportError:
    sys.exit("nvidia-ml-py is missing: install slotwise[nvidia]")

_ARRAY_LENGTH = 64  # This bounds the instances or placements of one profile. A card has at most 8.
_NOT_MIG_BACKED = 0xFFFFFFFF
_MIB = 2**20
_ABSENT_ERRORS = (nv.NVML_ERROR_NOT_SUPPORTED, nv.NVML_ERROR_NOT_FOUND, nv.NVML_ERROR_FUNCTION_NOT_FOUND)
# A driver that is older than the library calls the newer profiles and structures invalid.
_OLD_DRIVER_ERRORS = (
    *_ABSENT_ERRORS,
    nv.NVML_ERROR_INVALID_ARGUMENT,
    nv.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
)
_DECLINED_ERRORS = (nv.NVML_ERROR_IN_USE, nv.NVML_ERROR_INSUFFICIENT_RESOURCES)
# These errors are about the GPU, and not about the call that met them.
_OUTAGES_BY_ERROR = {nv.NVML_ERROR_GPU_IS_LOST: "lost", nv.NVML_ERROR_RESET_REQUIRED: "needs_reset"}


def print_reading(expected_addresses: Sequence[str]) -> None:
    """Print an `nvml.NvmlReading`: the GPUs that can be read, and the problems of the others.

    NVML does not give the address of a GPU that it has lost, so the caller says where it expects GPUs.
    """
    handles_by_address, errors_by_address = {}, {}
    for index in range(nv.nvmlDeviceGetCount()):
        with suppress(nv.NVMLError):  # A GPU that has fallen off the bus must not hide the rest.
            handle = nv.nvmlDeviceGetHandleByIndex(index)
            handles_by_address[_format_address(nv.nvmlDeviceGetPciInfo(handle))] = handle
    for address in expected_addresses:
        try:
            if address not in handles_by_address:
                handles_by_address[address] = nv.nvmlDeviceGetHandleByPciBusId(address)
        except nv.NVMLError as error:
            errors_by_address[address] = error
    gpus = {}
    for address, handle in handles_by_address.items():
        try:
            peers = [
                peer_address
                for peer_address, peer in handles_by_address.items()
                if peer_address != address and _has_nvlink(handle, peer)
            ]
            gpus[address] = _describe_gpu(handle) | {"peers": peers}
        except nv.NVMLError as error:
            errors_by_address[address] = error
    problems = {address: str(error) for address, error in errors_by_address.items()}
    outages = {
        address: _OUTAGES_BY_ERROR[error.value]
        for address, error in errors_by_address.items()
        if error.value in _OUTAGES_BY_ERROR
    }
    print(json.dumps({"gpus": gpus, "problems": problems, "outages": outages}))


def enable_mig(gpu: Any) -> None:
    """Ask for MIG mode, and fail if it stays pending only because a process has the GPU open."""
    activation_status = nv.nvmlDeviceSetMigMode(gpu, nv.NVML_DEVICE_MIG_ENABLE)
    if activation_status == nv.NVML_ERROR_IN_USE:
        sys.exit("MIG mode cannot start while the GPU is in use")


def enable_mixed_vgpu_sizes(gpu: Any) -> None:
    nv.nvmlDeviceSetVgpuHeterogeneousMode(gpu, 1)


def enable_persistence(gpu: Any) -> None:
    nv.nvmlDeviceSetPersistenceMode(gpu, nv.NVML_FEATURE_ENABLED)


def create_mig_instance(gpu: Any, profile_id: int, start: int) -> None:
    """Create a GPU instance, and one compute instance that fills it. Either may exist already."""
    instance = _find_gpu_instance(gpu, profile_id, start)
    if instance is None:
        (placement,) = (
            placement for placement in _list_placements(gpu, profile_id) if placement.start == start
        )
        instance = nv.nvmlDeviceCreateGpuInstanceWithPlacement(gpu, profile_id, byref(placement))
    if not _list_compute_instances(instance):
        largest_profile = max(
            _list_compute_profiles(instance),
            key=lambda profile: (profile.sliceCount, profile.multiprocessorCount),
        )
        nv.nvmlGpuInstanceCreateComputeInstance(instance, largest_profile.id)


def destroy_mig_instance(gpu: Any, profile_id: int, start: int) -> None:
    """Destroy a GPU instance and its compute instances, if it exists."""
    instance = _find_gpu_instance(gpu, profile_id, start)
    if instance is not None:
        for compute_instance in _list_compute_instances(instance):
            nv.nvmlComputeInstanceDestroy(compute_instance)
        nv.nvmlGpuInstanceDestroy(instance)


def _describe_gpu(gpu: Any) -> dict[str, object]:
    """Return the fields of an `nvml.NvmlGpu`, all but its peers."""
    mig_mode = _read_mig_mode(gpu)
    profiles = _list_gpu_profiles(gpu) if mig_mode == "on" else []
    vgpu_type_ids = _call_or_none(nv.nvmlDeviceGetSupportedVgpus, gpu) or ()
    return {
        "uuid": nv.nvmlDeviceGetUUID(gpu),
        "model": nv.nvmlDeviceGetName(gpu),
        "minor": nv.nvmlDeviceGetMinorNumber(gpu),
        "mig": mig_mode,
        "profiles": [_describe_mig_profile(gpu, profile) for profile in profiles],
        "instances": list(_describe_mig_instances(gpu, profiles)) if mig_mode == "on" else [],
        "vgpu_types": [
            _describe_vgpu_type(gpu, type_id) for type_id in vgpu_type_ids if not _is_mig_backed(type_id)
        ],
        "needs_vfs": _call_or_none(nv.nvmlDeviceGetHostVgpuMode, gpu) == nv.NVML_HOST_VGPU_MODE_SRIOV,
        "mixed_sizes": bool(vgpu_type_ids and _call_or_none(nv.nvmlDeviceGetVgpuHeterogeneousMode, gpu)),
        "processes": _list_pids(gpu),
        "memory_errors": _describe_memory_errors(gpu),
        "links": _describe_active_links(gpu),
        "fabric": _describe_fabric(gpu),
        "module_id": _query_health(nv.nvmlDeviceGetModuleId, gpu) or None,
        "is_persistent": bool(_query_health(nv.nvmlDeviceGetPersistenceMode, gpu)),
    }


def _describe_memory_errors(gpu: Any) -> dict[str, object]:
    """Return the fields of an `nvml.MemoryErrors`. What the driver does not say counts as no error."""
    uncorrectable_count = _query_health(
        nv.nvmlDeviceGetTotalEccErrors, gpu, nv.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nv.NVML_VOLATILE_ECC
    )
    *_, is_remap_pending, has_remap_failed = _query_health(nv.nvmlDeviceGetRemappedRows, gpu) or (0, 0)
    return {
        "uncorrectable_count": uncorrectable_count or 0,
        "is_remap_pending": bool(is_remap_pending),
        "has_remap_failed": bool(has_remap_failed),
    }


def _describe_active_links(gpu: Any) -> dict[int, str | None] | None:
    """Return the far end of each NVLink that is up, by its number, or None if the driver says nothing."""
    states = {
        link: _query_health(nv.nvmlDeviceGetNvLinkState, gpu, link)
        for link in range(nv.NVML_NVLINK_MAX_LINKS)
    }
    if all(state is None for state in states.values()):
        return None
    return {
        link: _read_far_end(gpu, link)
        for link, state in states.items()
        if state or (state is not None and _is_link_asleep(gpu, link))
    }


def _is_link_asleep(gpu: Any, link: int) -> bool:
    """Tell whether an NVLink is only saving power, as the idle ones of a Blackwell GPU do."""
    fields = _query_health(nv.nvmlDeviceGetFieldValues, gpu, [(nv.NVML_FI_DEV_NVLINK_GET_STATE, link)])
    if not fields or fields[0].nvmlReturn != nv.NVML_SUCCESS:
        return False
    return bool(fields[0].value.uiVal == nv.NVML_NVLINK_STATE_SLEEP)


def _read_far_end(gpu: Any, link: int) -> str | None:
    """Return "switch", or the address of the device at the other end of an NVLink, or None if unknown."""
    if _query_health(nv.nvmlDeviceGetNvLinkRemoteDeviceType, gpu, link) == nv.NVML_NVLINK_DEVICE_TYPE_SWITCH:
        return "switch"
    pci = _query_health(nv.nvmlDeviceGetNvLinkRemotePciInfo, gpu, link)
    return _format_address(pci) if pci else None


def _describe_fabric(gpu: Any) -> dict[str, object] | None:
    """Return the fields of an `nvml.NvlinkFabric`, or None unless the GPU has joined one that spans hosts."""
    info = nv.c_nvmlGpuFabricInfo_v2_t()
    _query_health(nv.nvmlDeviceGetGpuFabricInfoV, gpu, byref(info))
    has_joined = info.state == nv.NVML_GPU_FABRIC_STATE_COMPLETED and info.status == nv.NVML_SUCCESS
    # An HGX board's own switches are a fabric too, whose cluster UUID is all zeros.
    if not has_joined or not any(info.clusterUuid):
        return None
    return {"cluster_uuid": str(UUID(bytes=bytes(info.clusterUuid))), "clique_id": info.cliqueId}


def _format_address(pci: Any) -> str:
    return f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"


def _read_mig_mode(gpu: Any) -> str | None:
    """Return "on", "off", or "pending" if MIG will be on after a reset. A card without MIG gives None."""
    modes = _call_or_none(nv.nvmlDeviceGetMigMode, gpu)
    if not modes:
        return None
    is_on, is_pending = modes
    if is_on:
        return "on"
    return "pending" if is_pending else "off"


def _list_pids(gpu: Any) -> list[int] | None:
    """Return the processes that compute or draw on a GPU, or None if the driver does not say."""
    try:
        computing = nv.nvmlDeviceGetComputeRunningProcesses(gpu)
        drawing = nv.nvmlDeviceGetGraphicsRunningProcesses(gpu)
    except nv.NVMLError:
        return None
    return sorted({process.pid for process in (*computing, *drawing)})


def _has_nvlink(gpu: Any, peer: Any) -> bool:
    try:
        status = nv.nvmlDeviceGetP2PStatus(gpu, peer, nv.NVML_P2P_CAPS_INDEX_NVLINK)
    except nv.NVMLError:
        return False
    return bool(status == nv.NVML_P2P_STATUS_OK)


def _describe_mig_profile(gpu: Any, profile: Any) -> dict[str, object]:
    """Return the fields of an `nvml.MigProfile`."""
    placements = _list_placements(gpu, profile.id)
    return {
        "id": profile.id,
        "name": profile.name.removeprefix("MIG "),
        "most": profile.instanceCount,
        "size": max((placement.size for placement in placements), default=1),
        "starts": sorted(placement.start for placement in placements),
    }


def _describe_mig_instances(gpu: Any, profiles: list[Any]) -> Iterator[dict[str, object]]:
    """Yield the fields of an `nvml.MigInstance` for each GPU instance of these profiles."""
    # NVML gives a compute instance's UUID only through its "MIG device".
    uuids_by_gpu_instance: dict[int, dict[int, str]] = {}
    for index in range(nv.nvmlDeviceGetMaxMigDeviceCount(gpu)):
        if mig_device := _call_or_none(nv.nvmlDeviceGetMigDeviceHandleByIndex, gpu, index):
            uuids = uuids_by_gpu_instance.setdefault(nv.nvmlDeviceGetGpuInstanceId(mig_device), {})
            uuids[nv.nvmlDeviceGetComputeInstanceId(mig_device)] = nv.nvmlDeviceGetUUID(mig_device)
    for profile in profiles:
        for instance in _list_gpu_instances(gpu, profile.id):
            info = nv.nvmlGpuInstanceGetInfo(instance)
            yield {
                "id": info.id,
                "profile": profile.id,
                "start": info.placement.start,
                "uuids": uuids_by_gpu_instance.get(info.id, {}),
            }


def _describe_vgpu_type(gpu: Any, type_id: int) -> dict[str, object]:
    """Return the fields of an `nvml.VgpuType`."""
    placements = _call_or_none(
        nv.nvmlDeviceGetVgpuTypeSupportedPlacements, gpu, type_id, tolerated=_OLD_DRIVER_ERRORS
    )
    return {
        "id": type_id,
        "name": nv.nvmlVgpuTypeGetName(type_id),
        "framebuffer_mb": nv.nvmlVgpuTypeGetFramebufferSize(type_id) // _MIB,
        "most": nv.nvmlVgpuTypeGetMaxInstances(gpu, type_id),
        "size": max(placements.placementSize, 1) if placements else 1,
        "starts": sorted(placements.placementIds[: placements.count]) if placements else [],
    }


def _is_mig_backed(type_id: int) -> bool:
    """Tell whether vGPUs of this type run on a MIG instance instead of on the whole GPU."""
    return _call_or_none(nv.nvmlVgpuTypeGetGpuInstanceProfileId, type_id) not in (None, _NOT_MIG_BACKED)


def _find_gpu_instance(gpu: Any, profile_id: int, start: int) -> Any:
    """Return the GPU instance of a profile that begins at memory slice `start`, or None."""
    for instance in _list_gpu_instances(gpu, profile_id):
        if nv.nvmlGpuInstanceGetInfo(instance).placement.start == start:
            return instance
    return None


def _list_placements(gpu: Any, profile_id: int) -> list[Any]:
    return _read_array(
        nv.nvmlDeviceGetGpuInstancePossiblePlacements, gpu, profile_id, nv.c_nvmlGpuInstancePlacement_t
    )


def _list_gpu_instances(gpu: Any, profile_id: int) -> list[Any]:
    return _read_array(nv.nvmlDeviceGetGpuInstances, gpu, profile_id, nv.c_nvmlGpuInstance_t)


def _list_compute_instances(gpu_instance: Any) -> list[Any]:
    compute_instances = []
    for profile in _list_compute_profiles(gpu_instance):
        compute_instances += _read_array(
            nv.nvmlGpuInstanceGetComputeInstances, gpu_instance, profile.id, nv.c_nvmlComputeInstance_t
        )
    return compute_instances


def _list_gpu_profiles(gpu: Any) -> list[Any]:
    return _list_profiles(nv.nvmlDeviceGetGpuInstanceProfileInfo, gpu, nv.NVML_GPU_INSTANCE_PROFILE_COUNT)


def _list_compute_profiles(gpu_instance: Any) -> list[Any]:
    return _list_profiles(
        nv.nvmlGpuInstanceGetComputeInstanceProfileInfo,
        gpu_instance,
        nv.NVML_COMPUTE_INSTANCE_PROFILE_COUNT,
        nv.NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED,
    )


def _list_profiles(get_info: Callable[..., Any], handle: Any, index_count: int, *arguments: int) -> list[Any]:
    """Return the distinct profiles that a GPU or a GPU instance supports, by asking about every index."""
    profiles_by_id = {}
    for index in range(index_count):
        if profile := _call_or_none(get_info, handle, index, *arguments, tolerated=_OLD_DRIVER_ERRORS):
            profiles_by_id[profile.id] = profile
    return list(profiles_by_id.values())


def _read_array(fill: Callable[..., Any], handle: Any, profile_id: int, element_type: Any) -> list[Any]:
    """Call an NVML function that fills a C array and sets a count, and return the elements that it filled.

    The binding raises on any error, including an array that is too short.
    """
    array = (element_type * _ARRAY_LENGTH)()
    count = c_uint(_ARRAY_LENGTH)
    fill(handle, profile_id, array, byref(count))
    return list(array[: count.value])


def _call_or_none(
    function: Callable[..., Any], *arguments: Any, tolerated: tuple[int, ...] = _ABSENT_ERRORS
) -> Any:
    """Return a function's result, or None if it fails with one of the `tolerated` NVML errors."""
    try:
        return function(*arguments)
    except nv.NVMLError as error:
        if error.value not in tolerated:
            raise
    return None


def _query_health(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return a function's result, or None if it fails for any reason but an outage of the GPU.

    A query that this model, mode or user is denied must not hide all else that is known of the GPU.
    """
    try:
        return function(*arguments)
    except nv.NVMLError as error:
        if error.value in _OUTAGES_BY_ERROR:
            raise
    return None


_CHANGES_BY_VERB: dict[str, Callable[..., None]] = {
    "enable-mig": enable_mig,
    "mix-sizes": enable_mixed_vgpu_sizes,
    "persist": enable_persistence,
    "create": create_mig_instance,
    "destroy": destroy_mig_instance,
}


def main(verb: str, *arguments: str) -> None:
    """Carry out one command. A change that the driver declines is no failure: the caller reads it back."""
    try:
        nv.nvmlInit()
        if verb == "read":
            print_reading(arguments)
        else:
            address, *numbers = arguments
            gpu = nv.nvmlDeviceGetHandleByPciBusId(address)
            _call_or_none(_CHANGES_BY_VERB[verb], gpu, *map(int, numbers), tolerated=_DECLINED_ERRORS)
        nv.nvmlShutdown()
    except nv.NVMLError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
