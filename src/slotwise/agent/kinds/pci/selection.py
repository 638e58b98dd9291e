"""Which rule, if any, selects each part of a card. The first that matches wins; an exclusion beats all."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from slotwise.agent.config import Config, DeviceRule, Match, Way
from slotwise.agent.kinds.pci.cards import Card
from slotwise.hardware.mdev import Parent
from slotwise.hardware.pci import Function


class Selection:
    """`parents` and `carriers` are the functions on which mdevs and NVIDIA's vGPUs may be made.

    `vfs` are by index; mdev `types`, `vgpus` and MIG `profiles` by id. `wants_vgpus` and `only_mig` hold
    even before the card is in the mode in which it shows any.
    """

    def __init__(self, card: Card, config: Config) -> None:
        self._card, self._config = card, config
        self.exclusions: list[Match] = []
        self.whole: DeviceRule | None = None
        self.vfs: dict[int, DeviceRule] = {}
        self.types: dict[str, DeviceRule] = {}
        self.vgpus: dict[int, DeviceRule] = {}
        self.profiles: dict[int, DeviceRule] = {}
        self.parents: list[Parent] = []
        self.carriers: list[str] = []
        self.wants_vgpus = self.only_mig = False
        self._waiting: list[DeviceRule] = []  # rules for types that the card does not show yet
        if self._excluded(card.function):
            return
        # A list, not a generator: every exclusion that matches is to be recorded.
        barred = [f.address for f in (*card.companions, *card.vfs.values()) if self._excluded(f)]
        if card.function and not barred:  # the whole card would take the excluded function with it
            self.whole = self._rule("whole", None)
        if card.is_nvidia:
            self._select_profiles()
            self._select_vgpus(barred)
        else:
            for parent in (parent for parent in card.parents if parent.name not in barred):
                self._select_types(parent)
        self._select_vfs(barred)

    @property
    def rules(self) -> list[DeviceRule]:
        parts = (self.vfs.values(), self.types.values(), self.vgpus.values(), self.profiles.values())
        used = [self.whole, *self._waiting, *(rule for rules in parts for rule in rules)]
        return [rule for rule in self._config.devices if any(rule is other for other in used)]

    @property
    def mixed_sizes(self) -> bool:
        return any(rule.mixed_sizes for rule in self.vgpus.values())

    def _select_vfs(self, barred: list[str]) -> None:
        card, function = self._card, self._card.function
        # An FPGA's ports must first be released to its VFs, which is the operator's to do.
        makes = self._config.manage and function and not (card.vfs or function.fpga or self.vgpus)
        if makes and function and (rule := self._rule("vfs", None)):
            total = function.total_vfs or 0
            self.vfs = dict.fromkeys(range(min(rule.vfs or total, total)), rule)  # made when one is claimed
        carrying = [parent.name for parent in card.parents if self.types]
        carrying += (carrier.address for carrier in card.carriers if self.vgpus)
        for index, vf in card.vfs.items():
            if vf.address not in (*barred, *carrying) and (rule := self._rule("vfs", vf)):
                self.vfs[index] = rule

    def _select_types(self, parent: Parent) -> None:
        vf = self._vf(parent.name)
        found = {own.id: rule for own in parent.types if (rule := self._rule("mdevs", vf, own.id, own.name))}
        if found:
            self.parents.append(parent)
            self.types = found | self.types

    def _select_vgpus(self, barred: list[str]) -> None:
        card, types = self._card, self._card.vgpu_types
        for address in [carrier.address for carrier in card.carriers] or [card.name]:
            rules = self._rules("vgpus", self._vf(address)) if address not in barred else []
            if found := {own.id: rule for own in types if (rule := _first(rules, own.mdev_type, own.name))}:
                self.carriers.append(address)
                self.vgpus = found | self.vgpus
        self.wants_vgpus = bool(self.vgpus)
        if not (types or self.only_mig) and card.function and card.function.driver == "nvidia":
            waiting = [rule for rule in self._rules("vgpus", None) if "mig" not in rule.ways][:1]
            self.wants_vgpus = bool(waiting)
            self._waiting += waiting

    def _select_profiles(self) -> None:
        rules, profiles = self._rules("mig", None), self._card.gpu.profiles if self._card.gpu else ()
        self.profiles = {own.id: rule for own in profiles if (rule := _first(rules, own.name))}
        facts = self._card.facts(self._card.function)
        first = next((rule for rule in self._config.devices if rule.match(facts)), None)
        self.only_mig = first is not None and first.ways == ("mig",)
        self._waiting += rules[:1] if self.only_mig and not profiles else ()

    def _vf(self, address: str) -> Function | None:
        return next((vf for vf in self._card.vfs.values() if vf.address == address), None)

    def _rule(self, way: Way, vf: Function | None, *type_names: str | None) -> DeviceRule | None:
        return _first(self._rules(way, vf), *type_names)

    def _rules(self, way: Way, vf: Function | None) -> list[DeviceRule]:
        """A rule that matches a physical function also matches its VFs."""
        facts = [self._card.facts(self._card.function)]
        if vf:  # preparing a VF changes these, which must not unselect it
            facts.append(
                self._card.facts(vf) | ({"driver": [], "interface": []} if self._config.manage else {})
            )
        words = {way, "mdevs"} if way == "vgpus" else {way}  # a kernel upgrade can change the layout
        return [
            rule
            for rule in self._config.devices
            if any(map(rule.match, facts)) and words.intersection(rule.ways or (finest_way(self._card),))
        ]

    def _excluded(self, function: Function | None) -> bool:
        facts = self._card.facts(function)
        found = [match for match in self._config.exclude if match(facts)]
        self.exclusions += (match for match in found if match not in self.exclusions)
        return bool(found)


def _first(rules: Sequence[DeviceRule], *type_names: str | None) -> DeviceRule | None:
    for rule in rules:
        if not (type_names and rule.types) or any(
            fnmatchcase(name, pattern) for name in filter(None, type_names) for pattern in rule.types
        ):
            return rule
    return None


def finest_way(card: Card) -> Way:
    if card.gpu and card.gpu.mig == "on":
        return "mig"
    # A full card with vendor VFIO lists no type, and must not then offer its bare VFs.
    if any(own.types or not own.mediated for own in card.carriers) or (card.gpu and card.gpu.vgpu_types):
        return "vgpus"
    return "mdevs" if any(parent.types for parent in card.parents) else "vfs" if card.vfs else "whole"
