"""Tells GPUs from a claim's other units."""

from collections.abc import Mapping

from slotwise.model.claims import Assignment


def is_gpu(unit: Assignment, device_attributes: Mapping[str, str]) -> bool:
    """Return whether a unit is a GPU or a part of one, even if its host offers it under a custom class."""
    return unit.resource_class in ("PGPU", "VGPU") or device_attributes.get("kind") == "gpu"
