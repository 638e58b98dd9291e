"""What `slotwise doctor` checks for containers."""

from collections.abc import Iterator
from pathlib import Path

from slotwise.agent.containers.nvidia_toolkit import find_toolkit_spec
from slotwise.agent.doctor_checks import DoctorCheck
from slotwise.agent.survey import Survey
from slotwise.attach.cdi import needs_nvidia_libraries
from slotwise.model.errors import BadInput


def check_containers(root: Path, surveyed: Survey) -> Iterator[DoctorCheck]:
    """Check that a container could be given NVIDIA's libraries, if any unit that is offered needs them."""
    offers = (offer for device in surveyed.host.devices for offer in device.offers)
    if not any(needs_nvidia_libraries(handle) for offer in offers for handle in offer.handles.values()):
        return
    try:
        find_toolkit_spec(root, surveyed.config.cdi_folder)
    except BadInput as error:
        remedy = "A host that runs only VMs and plain programs needs no spec."
        yield DoctorCheck("warning", "containers", f"none can be given an NVIDIA GPU: {error.detail}", remedy)
    else:
        yield DoctorCheck("ok", "containers", "the NVIDIA Container Toolkit's spec fits the driver")
