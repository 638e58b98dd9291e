"""An HGX H100 on a bench, whose tenants are given the very GPUs that a test names."""

from slotwise.agent.hgx_checks import check_hgx
from slotwise.model.orders import Unit
from tests.support.bench import Bench
from tests.support.nvidia_daemons import FabricManager, Persistenced
from tests.support.nvidia_servers import MODULE_IDS, add_hgx_h100

CONFIG = "manage: true\ndevices: [{match: {kind: gpu}}]"
ALL_MODULES = range(1, 9)


class BoardBench(Bench):
    """Without a `mode`, the host has no Fabric Manager. GPUs are named by their module ids."""

    def __init__(self, host, mode=None, config=CONFIG):
        self.gpus = dict(zip(MODULE_IDS, add_hgx_h100(host), strict=True))
        host.persistenced = Persistenced(host)
        if mode is not None:
            host.fabric_manager = FabricManager(host, mode)
        super().__init__(host, config)

    def hold(self, name, module_ids, attach="vm", *, replica=0, is_new=True):
        """All have one grant, as the claims of one batch do."""
        tenant = {"claim": name, "replica": replica, "attach": attach, "is_new": is_new}
        units = [Unit("grant", self.gpus[each], 0, "PGPU", whole=True, **tenant) for each in module_ids]
        self.held.setdefault(name, []).extend(units)
        self.look()

    def give(self, name, module_ids, attach="vm"):
        self.hold(name, module_ids, attach)
        self.step("prepare", name)
        self.look()

    def take_back(self, name):
        self.step("clean", name)
        self.step("release", name)
        del self.held[name]
        self.look()

    def start_vm(self, *addresses, is_running=True):
        for address in addresses:
            self.hands.sysfs.write(self.hands.folder(address), enable=int(is_running))

    def device(self, module_id):
        return next(device for device in self.seen.host.devices if device.id == self.gpus[module_id])

    def offer(self, module_id):
        return self.device(module_id).offers[0]

    def findings(self, subject):
        self.look()
        found = check_hgx(self.hands.root, self.seen)
        return [(each.verdict, each.finding) for each in found if each.subject == subject]
