"""Finds the offered devices that go to a VM on another driver than vfio-pci, which old libvirts refuse."""

import re
from collections.abc import Iterator
from pathlib import Path

from slotwise.agent.survey import Survey
from slotwise.hardware import sysfs
from slotwise.hardware.drivers import GENERIC_VFIO_DRIVER, choose_vfio_module
from slotwise.hardware.pci import PciFunction, function_folder
from slotwise.model.hosts import Offer


def find_variant_drivers(root: Path, surveyed: Survey) -> dict[str, str]:
    """Return such a driver for each device that has one, by the device's id."""
    functions = {function.address: function for function in surveyed.machine.pci}

    def find_drivers(offer: Offer, card_function: PciFunction | None) -> Iterator[str | None]:
        for handle in offer.handles.values():
            if function := functions.get(handle.address or ""):
                # NVIDIA's driver is itself the VFIO driver of a VF that carries a vGPU.
                if function.on_vfio or (handle.keep_driver and function.driver == "nvidia"):
                    yield function.driver
                # On other hosts libvirt binds the function, to a driver that it knows.
                elif surveyed.config.manage and not handle.keep_driver:
                    yield choose_vfio_module(root, _read_modalias(root, function))
        if offer.mode == "vfs" and not offer.handles and card_function and surveyed.config.manage:
            yield choose_vfio_module(root, _predict_vf_modalias(root, card_function))

    return {
        summary.device.id: driver
        for summary in surveyed.card_summaries
        if summary.device
        for offer in summary.device.offers
        for driver in find_drivers(offer, summary.card.function)
        if driver and driver != GENERIC_VFIO_DRIVER
    }


def _read_modalias(root: Path, function: PciFunction) -> str:
    return sysfs.read_text(function_folder(root, function.address) / "modalias") or ""


def _predict_vf_modalias(root: Path, pf: PciFunction) -> str:
    """Return the modalias of a VF that is yet to be made: its PF's, with the VFs' product id."""
    product_id = sysfs.read_int(function_folder(root, pf.address) / "sriov_vf_device", 16) or 0
    return re.sub("d[0-9A-F]{8}", f"d{product_id:08X}", _read_modalias(root, pf), count=1)
