"""Calls libnvfm, Fabric Manager's SDK, as a separate program. The module `nvfm` runs it.

    nvfm_probe.py list ADDRESS                      Print the partitions, as one line of JSON.
    nvfm_probe.py activate|deactivate ADDRESS ID    Change one partition.
    nvfm_probe.py resume ADDRESS [ID...]            Tell a restarted Fabric Manager which ones are active.

ADDRESS is "IP:PORT" or the path of a Unix socket. The structures are those of the SDK's nv_fm_types.h.
"""

import ctypes
import json
import os
import sys
from collections.abc import Callable
from ctypes import Structure, byref, c_char, c_uint, c_void_p, sizeof

_LIBRARY = "libnvfm.so.1"
_CONNECT_MILLISECONDS = 2000
_MAX_GPUS, _MAX_PARTITIONS, _MAX_ADDRESS_BYTES = 16, 64, 256
_INET_ADDRESS, _UNIX_ADDRESS = 1, 2
_VERSION_MISMATCH, _NOT_CONFIGURED, _NOT_READY = -6, -8, -22
_CAUSES_BY_STATUS = {
    -1: "it knows no such partition or address (FM_ST_BADPARAM)",
    -2: "it has failed, and its log says why (FM_ST_GENERIC_ERROR)",
    -3: "it is not in shared NVSwitch mode (FM_ST_NOT_SUPPORTED)",
    -4: "the partition is not active (FM_ST_UNINITIALIZED)",
    -5: "it has timed out (FM_ST_TIMEOUT)",
    _VERSION_MISMATCH: f"{_LIBRARY} is of another version (FM_ST_VERSION_MISMATCH)",
    -7: "the partition or one of its GPUs is active already (FM_ST_IN_USE)",
    _NOT_CONFIGURED: "it is still starting (FM_ST_NOT_CONFIGURED)",
    -9: "it cannot be reached (FM_ST_CONNECTION_NOT_VALID)",
    -10: "an NVLink has failed (FM_ST_NVLINK_ERROR)",
    _NOT_READY: "it is still starting (FM_ST_NOT_READY)",
}


class _ConnectParametersV1(Structure):
    _fields_ = (
        ("version", c_uint),
        ("address", c_char * _MAX_ADDRESS_BYTES),
        ("timeout_milliseconds", c_uint),
        ("is_unix_socket", c_uint),
    )


class _ConnectParametersV2(Structure):
    _fields_ = (*_ConnectParametersV1._fields_, ("address_type", c_uint))


class _GpuInfo(Structure):
    _fields_ = (
        ("module_id", c_uint),
        ("uuid", c_char * 80),
        ("pci_bus_id", c_char * 32),
        ("link_count", c_uint),
        ("max_link_count", c_uint),
        ("link_rate", c_uint),
    )


class _PartitionInfo(Structure):
    _fields_ = (("id", c_uint), ("is_active", c_uint), ("gpu_count", c_uint), ("gpus", _GpuInfo * _MAX_GPUS))


class _PartitionList(Structure):
    _fields_ = (
        ("version", c_uint),
        ("count", c_uint),
        ("max_count", c_uint),
        ("partitions", _PartitionInfo * _MAX_PARTITIONS),
    )


class _ActivatedList(Structure):
    _fields_ = (("version", c_uint), ("count", c_uint), ("ids", c_uint * _MAX_PARTITIONS))


def connect(library: ctypes.CDLL, address: str) -> c_void_p:
    """Return a handle. An SDK from before the second version of the parameters gets the first."""
    handle, is_unix_socket = c_void_p(), address.startswith("/")
    shared_fields = (os.fsencode(address), _CONNECT_MILLISECONDS, is_unix_socket)
    address_type = _UNIX_ADDRESS if is_unix_socket else _INET_ADDRESS
    parameters = _ConnectParametersV2(_version(_ConnectParametersV2, 2), *shared_fields, address_type)
    status = library.fmConnect(byref(parameters), byref(handle))
    if status == _VERSION_MISMATCH:
        older_parameters = _ConnectParametersV1(_version(_ConnectParametersV1, 1), *shared_fields)
        status = library.fmConnect(byref(older_parameters), byref(handle))
    _require_success(status)
    return handle


def print_partitions(library: ctypes.CDLL, handle: c_void_p) -> None:
    """Print an `nvfm.FabricReading`."""
    found = _PartitionList(_version(_PartitionList, 1))
    status = library.fmGetSupportedFabricPartitions(handle, byref(found))
    if status in (_NOT_CONFIGURED, _NOT_READY):
        print(json.dumps({"failure": _CAUSES_BY_STATUS[status], "is_starting": True}))
        return
    _require_success(status)
    partitions = [
        {
            "id": partition.id,
            "module_ids": [gpu.module_id for gpu in partition.gpus[: partition.gpu_count]],
            "is_active": bool(partition.is_active),
        }
        for partition in found.partitions[: found.count]
    ]
    print(json.dumps({"partitions": partitions}))


def activate(library: ctypes.CDLL, handle: c_void_p, partition_id: int) -> None:
    _require_success(library.fmActivateFabricPartition(handle, partition_id))


def deactivate(library: ctypes.CDLL, handle: c_void_p, partition_id: int) -> None:
    _require_success(library.fmDeactivateFabricPartition(handle, partition_id))


def resume(library: ctypes.CDLL, handle: c_void_p, *active_ids: int) -> None:
    activated = _ActivatedList(_version(_ActivatedList, 1), len(active_ids), active_ids)
    _require_success(library.fmSetActivatedFabricPartitions(handle, byref(activated)))


def _version(structure: type[Structure], number: int) -> int:
    return sizeof(structure) | number << 24


def _require_success(status: int) -> None:
    if status:
        sys.exit(_CAUSES_BY_STATUS.get(status, f"its status is {status}"))


_CHANGES_BY_VERB: dict[str, Callable[..., None]] = {
    "activate": activate,
    "deactivate": deactivate,
    "resume": resume,
}


def main(verb: str, address: str, *partition_ids: str) -> None:
    try:
        library = ctypes.CDLL(_LIBRARY)
    except OSError:
        sys.exit(f"{_LIBRARY} cannot be loaded: install Fabric Manager's development package")
    _require_success(library.fmLibInit())
    try:
        handle = connect(library, address)
        if verb == "list":
            print_partitions(library, handle)
        else:
            _CHANGES_BY_VERB[verb](library, handle, *map(int, partition_ids))
    finally:
        library.fmLibShutdown()  # This also ends the connection.


if __name__ == "__main__":
    main(*sys.argv[1:])
