"""The methods of `Client` about the network between hosts, and the files that follow it."""

from collections.abc import Iterable

from slotwise.client.calls.base import BaseClient, as_list, as_tuple, item_path
from slotwise.model.fabric_imports import FabricDiff, FabricFile
from slotwise.model.fabrics import Fabric
from slotwise.model.launch_files import LaunchFile, LaunchFormat


class FabricCalls(BaseClient):
    def fabric(self) -> Fabric:
        return self._transport.call(Fabric, "GET", "/v1/fabric")

    def set_levels(self, levels: Iterable[str]) -> Fabric:
        """Set the fleet's levels: attributes of hosts, the widest first. None at all removes them."""
        return self._transport.call(Fabric, "PUT", "/v1/fabric", {"levels": as_list(levels)})

    def diff_fabric(self, text: str, *, levels: Iterable[str] = (), source: str | None = None) -> FabricDiff:
        """Return what importing a topology.conf, ibnetdiscover's output or a CSV file would change.

        `levels` renames the file's levels, the widest first. `source` names the file in errors.
        """
        file = FabricFile(text, as_tuple(levels), source)
        return self._transport.call(FabricDiff, "POST", "/v1/fabric/diff", file)

    def import_fabric(
        self, text: str, *, levels: Iterable[str] = (), source: str | None = None, digest: str | None = None
    ) -> Fabric:
        """Set the labels and levels that such a file gives: all of them, or none.

        Given the `digest` of a diff, it raises `Changed` unless it would make just those changes.
        """
        file = FabricFile(text, as_tuple(levels), source, digest)
        return self._transport.call(Fabric, "POST", "/v1/fabric/import", file)

    def launch_file(self, name: str, format: LaunchFormat = "hostfile", *, vms: bool = False) -> LaunchFile:
        """Return a file with which MPI, torchrun or Slurm runs on a claim.

        It lists the claim's hosts, or with `vms` a VM for each replica.
        """
        path = f"{item_path('claims', name)}/launch-file"
        return self._transport.call(
            LaunchFile, "GET", path, project=self.project, format=format, vms=vms or None
        )
