"""A stand-in for libnvfm and the Fabric Manager behind it. Its state is a JSON file.

Run as `nvfm.py STATE PROBE ARGUMENTS...`. It follows the SDK's nv_fm_agent.h and nv_fm_types.h, and never met
an NVSwitch. It reads and writes structures at the header's offsets, so it shares no layout with the probe.
"""

import ctypes
import json
import runpy
import struct
import sys
import time
from pathlib import Path

SUCCESS, BADPARAM, NOT_SUPPORTED, UNINITIALIZED, VERSION_MISMATCH = 0, -1, -3, -4, -6
IN_USE, NOT_CONFIGURED, CONNECTION_NOT_VALID, NVLINK_ERROR = -7, -8, -9, -10
CONNECT_VERSIONS = {1: 0x0100010C, 2: 0x02000110}
LIST_VERSION, ACTIVATED_VERSION = 0x0102030C, 0x01000108
GPU_BYTES, PARTITION_BYTES = 128, 2060
HANDLE = 0x7F00_1234_5678


def memory(reference):
    return memoryview(reference._obj).cast("B")


class Library:
    def __init__(self, state):
        self.state, self.is_initialised = state, False
        self.partitions = dict(enumerate(state["partitions"]))

    def refusal(self, handle):
        if handle.value != HANDLE:
            return BADPARAM
        if self.state["mode"] == 0:
            return NOT_SUPPORTED
        return NOT_CONFIGURED if self.state["is_waiting"] else SUCCESS

    def fmLibInit(self):
        self.is_initialised = True
        return SUCCESS

    def fmLibShutdown(self):
        return SUCCESS

    def fmConnect(self, parameters, handle):
        if not self.is_initialised:
            return UNINITIALIZED
        version, address, _, is_unix_socket = struct.unpack_from("I256sII", memory(parameters))
        if version != CONNECT_VERSIONS[self.state["sdk"]]:
            return VERSION_MISMATCH
        if self.state["sdk"] == 2:
            is_unix_socket = struct.unpack_from("I", memory(parameters), 268) == (2,)
        address = address.rstrip(b"\0").decode()
        is_listening = is_unix_socket and Path(address).resolve() == Path(self.state["socket"]).resolve()
        if not (is_listening and self.state["is_running"]):
            return CONNECTION_NOT_VALID
        handle._obj.value = HANDLE
        return SUCCESS

    def fmGetSupportedFabricPartitions(self, handle, found):
        time.sleep(self.state.get("hangs", 0))
        buffer = memory(found)
        if struct.unpack_from("I", buffer) != (LIST_VERSION,):
            return VERSION_MISMATCH
        if refusal := self.refusal(handle):
            return refusal
        struct.pack_into("II", buffer, 4, len(self.partitions), len(self.partitions))
        for number, module_ids in self.partitions.items():
            start = 12 + number * PARTITION_BYTES
            struct.pack_into("III", buffer, start, number, number in self.state["active"], len(module_ids))
            for index, module_id in enumerate(module_ids):  # An HGX H100 gives no UUID and no PCI address.
                struct.pack_into("I112xIII", buffer, start + 12 + index * GPU_BYTES, module_id, 18, 18, 25781)
        return SUCCESS

    def fmActivateFabricPartition(self, handle, number):
        if refusal := self.refusal(handle) or (number not in self.partitions and BADPARAM):
            return refusal
        if any(set(self.partitions[other]) & set(self.partitions[number]) for other in self.state["active"]):
            return IN_USE
        if self.state.get("has_broken_link"):
            return NVLINK_ERROR
        self.state["active"].append(number)
        return SUCCESS

    def fmDeactivateFabricPartition(self, handle, number):
        if refusal := self.refusal(handle) or (number not in self.state["active"] and UNINITIALIZED):
            return refusal
        self.state["active"].remove(number)
        return SUCCESS

    def fmSetActivatedFabricPartitions(self, _, activated):
        version, count, *numbers = struct.unpack_from("66I", memory(activated))
        if version != ACTIVATED_VERSION:
            return VERSION_MISMATCH
        if not self.state["is_waiting"]:
            return NOT_SUPPORTED
        self.state.update(is_waiting=False, active=numbers[:count])
        return SUCCESS


if __name__ == "__main__":
    path, sys.argv = Path(sys.argv[1]), sys.argv[2:]
    state = json.loads(path.read_text())
    ctypes.CDLL = {"libnvfm.so.1": Library(state)}.__getitem__
    runpy.run_path(sys.argv[0], run_name="__main__")
    if sys.argv[1] != "list":
        path.with_suffix(".new").write_text(json.dumps(state))
        path.with_suffix(".new").replace(path)
