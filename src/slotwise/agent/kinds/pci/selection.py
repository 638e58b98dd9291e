"""Which rule, if any, selects each part of a card. The first that matches wins; an exclusion beats all."""

from fnmatch import fnmatchcase

from slotwise.agent.config import Config, DeviceRule, Match, Way
from slotwise.agent.kinds.pci.cards import Card
from slotwise.hardware.mdev import MdevType, Parent
from slotwise.hardware.pci import Function


class Selection:
    """`parents` are the mdev parents that may be used; `types` and `vfs` are by id and by index."""

    def __init__(self, card: Card, config: Config) -> None:
        self._card, self._config = card, config
        self.exclusions: list[Match] = []
        self.whole: DeviceRule | None = None
        self.vfs: dict[int, DeviceRule] = {}
        self.types: dict[str, DeviceRule] = {}
        self.parents: list[Parent] = []
        if self._excluded(card.function):
            return
        # A list, not a generator: every exclusion that matches is to be recorded.
        barred = [f.address for f in (*card.companions, *card.vfs.values()) if self._excluded(f)]
        for parent in card.parents:
            if parent.name not in barred:
                self._select_types(parent)
        if config.manage and card.function and not card.vfs and (rule := self._rule("vfs", None)):
            total = card.function.total_vfs or 0
            self.vfs = dict.fromkeys(range(min(rule.vfs or total, total)), rule)  # made when one is claimed
        for index, vf in card.vfs.items():
            carries_mdevs = self.types and any(parent.name == vf.address for parent in card.parents)
            if vf.address not in barred and not carries_mdevs and (rule := self._rule("vfs", vf)):
                self.vfs[index] = rule
        if card.function and not barred:  # the whole card would take the excluded function with it
            self.whole = self._rule("whole", None)

    @property
    def rules(self) -> list[DeviceRule]:
        used = [self.whole, *self.vfs.values(), *self.types.values()]
        return [rule for rule in self._config.devices if any(rule is other for other in used)]

    def _select_types(self, parent: Parent) -> None:
        vf = next((vf for vf in self._card.vfs.values() if vf.address == parent.name), None)
        found = {own.id: rule for own in parent.types if (rule := self._rule("mdevs", vf, own))}
        if found:
            self.parents.append(parent)
            self.types = found | self.types

    def _rule(self, way: Way, vf: Function | None, mdev_type: MdevType | None = None) -> DeviceRule | None:
        """A rule that matches a physical function also matches its VFs."""
        facts = [self._card.facts(self._card.function)]
        if vf:  # preparing a VF changes these, which must not unselect it
            facts.append(
                self._card.facts(vf) | ({"driver": [], "interface": []} if self._config.manage else {})
            )
        names = [mdev_type.id, mdev_type.name or ""] if mdev_type else []
        for rule in self._config.devices:
            wanted = not (mdev_type and rule.types) or any(
                fnmatchcase(n, p) for n in names for p in rule.types
            )
            if way in (rule.ways or (finest_way(self._card),)) and wanted and any(map(rule.match, facts)):
                return rule
        return None

    def _excluded(self, function: Function | None) -> bool:
        facts = self._card.facts(function)
        found = [match for match in self._config.exclude if match(facts)]
        self.exclusions += (match for match in found if match not in self.exclusions)
        return bool(found)


def finest_way(card: Card) -> Way:
    return "mdevs" if any(parent.types for parent in card.parents) else "vfs" if card.vfs else "whole"
