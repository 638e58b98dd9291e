"""Writes the requests' device metadata on the node, and the CDI specs that mount it into their containers."""

from collections.abc import Mapping
from pathlib import Path

import msgspec
import structlog

from slotwise.agent.containers.file_sets import write_file_set
from slotwise.attach.cdi import CDI_VERSION
from slotwise.attach.container_edits import CdiMount, ContainerEdits
from slotwise.kubernetes.dra.checkpoint import METADATA_CDI_KIND
from slotwise.kubernetes.dra.device_metadata import RequestMetadata

_FILE_PREFIX = "slotwise-metadata-"

_log = structlog.get_logger()


class MetadataFiles:
    """The files follow from the checkpoint, so whatever a crash or a reboot leaves, the next write mends.

    `plugin_folder` must be at the path that it has on the host.

    Attributes:
        problem: Why the last write failed, if it did.
    """

    def __init__(self, plugin_folder: Path, cdi_folder: Path) -> None:
        self._folder, self._cdi_folder = plugin_folder / "dra-device-metadata", cdi_folder
        self.problem: str | None = None

    def write(self, metadata_by_name: Mapping[str, RequestMetadata]) -> None:
        """Write the files of these requests, which are by CDI name, and delete those of all others."""
        contents = {name: metadata.contents for name, metadata in metadata_by_name.items()}
        specs = {name: self._encode_spec(name, metadata) for name, metadata in metadata_by_name.items()}
        try:
            write_file_set(self._folder, _FILE_PREFIX, contents)
            write_file_set(self._cdi_folder, _FILE_PREFIX, specs)
        except OSError as error:
            problem = f"the device metadata for VMs cannot be written: {error}"
            if problem != self.problem:
                _log.warning(problem)
            self.problem = problem
        else:
            self.problem = None

    def _encode_spec(self, name: str, metadata: RequestMetadata) -> bytes:
        host_path = self._folder / f"{_FILE_PREFIX}{name}.json"
        edits = ContainerEdits(mounts=(CdiMount(str(host_path), metadata.container_path, ("ro", "bind")),))
        devices = [{"name": name, "containerEdits": edits}]
        return msgspec.json.encode({"cdiVersion": CDI_VERSION, "kind": METADATA_CDI_KIND, "devices": devices})
