"""The commands and settings that any rule of the config may add to preparing and cleaning a unit."""

import shlex
from collections.abc import Callable

from slotwise.formats.fields import Field
from slotwise.hardware.actuator import Hands
from slotwise.model.base import Value
from slotwise.model.errors import DeviceFault
from slotwise.model.networks import VfSettings
from slotwise.model.orders import Unit

HOOK_KEYS = ("prepare", "clean", "reset", "erase", "timeout")

_MAX_TIMEOUT_SECONDS = 86400
_SHELL_OPERATORS = frozenset({"|", "&&", "||", ">", ">>", "<", ";"})


class LifecycleHooks(Value, frozen=True):
    """What one rule says about preparing and cleaning its units."""

    prepare: tuple[str, ...] = ()  # This command runs before a tenant gets the unit.
    clean: tuple[str, ...] = ()  # This command runs after the tenant has gone.
    reset: bool = True
    timeout_seconds: int = 600  # This bounds each command, and an erase.
    erase: bool | None = None  # None means that the config does not say whether a drive's data may stay.

    def run_prepare(
        self, unit: Unit, hands: Hands, location: str, require_idle: Callable[[], object] = lambda: None
    ) -> None:
        """Run the `prepare` command, unless the unit has been prepared for this tenant since the last boot.

        The unit is noted as prepared even if there is no command, so that one which is added later does not
        run under a tenant. `require_idle` raises if something is using the unit.
        """
        if was_prepared(unit, hands):
            return
        if unit.is_new or self.prepare:
            require_idle()
        self._run(self.prepare, unit, hands, location)
        hands.notes[_prepared_note_key(unit)] = "done"

    def run_clean(self, unit: Unit, hands: Hands, location: str) -> None:
        """Run the `clean` command, and forget that the unit was prepared."""
        self._run(self.clean, unit, hands, location)
        hands.notes.pop(_prepared_note_key(unit), None)

    def find_drive_bar(self, *, is_managed: bool) -> str | None:
        """Return why a drive with these hooks must go to nobody, or None if it may be handed out.

        Only a managed host cleans a drive, or holds it back after its release.
        """
        if is_managed or self.erase is False:
            return None
        return (
            "nothing would erase it between tenants. Set `manage: true` in the agent's config, "
            "or give its rule `erase: false` to hand it on as it is"
        )

    def require_erased(self, unit: Unit, *, can_erase: bool = False) -> None:
        """Raise `DeviceFault`, which quarantines a drive or an FPGA, if it may still hold its tenant's data.

        This is the last step of cleaning one. `can_erase` says whether `erase: true` works on it.
        """
        if unit.is_new or self.clean or self.erase is False or (self.erase and can_erase):
            return
        remedy = "`erase: true`" if can_erase else "a `clean` command"
        raise DeviceFault(
            f"it may hold its last tenant's data. Give its rule in the agent's config {remedy}, "
            "or `erase: false` to hand it on as it is, and then restore it"
        )

    def _run(self, command: tuple[str, ...], unit: Unit, hands: Hands, location: str) -> None:
        if command:
            variables = command_variables(unit, location)
            hands.run(command, variables, self.timeout_seconds, only_its_unit=not unit.whole)


def read_hooks(field: Field, *, can_erase: bool = False) -> LifecycleHooks:
    """Read the `HOOK_KEYS` of a rule. `erase: true` is refused unless the rule's devices `can_erase`."""
    if field["erase"].boolean() and not can_erase:
        raise field["erase"].error("can be true only for an NVMe drive. Give a `clean` command instead.")
    return LifecycleHooks(
        prepare=read_command(field["prepare"]),
        clean=read_command(field["clean"]),
        reset=field["reset"].boolean() or not field["reset"],
        timeout_seconds=field["timeout"].integer(
            1, _MAX_TIMEOUT_SECONDS, default=LifecycleHooks().timeout_seconds
        ),
        erase=field["erase"].boolean() if field["erase"] else None,
    )


def read_command(field: Field) -> tuple[str, ...]:
    """Read a command, which is a list of words, or text that is split as a shell would split it."""
    if isinstance(field.value, list) or not field:
        return tuple(item.text(may_be_empty=True) for item in field.items())
    try:
        words = tuple(shlex.split(field.text()))
    except ValueError:
        raise field.error("has an unclosed quote. Close it, or give the words as a list.") from None
    if words and words[0] in ("erase", "reset"):
        raise field.error(f"is a command to run. For the built-in step, write `{words[0]}: true`.")
    if any(word in _SHELL_OPERATORS or word.startswith("$") for word in words):
        raise field.error("is run with no shell. For pipes or variables, write [sh, -c, 'COMMAND'].")
    return words


def was_prepared(unit: Unit, hands: Hands) -> bool:
    """Return whether the unit's tenant may have had it since the last boot.

    An adopted unit was prepared by whoever had it first.
    """
    return _prepared_note_key(unit) in hands.notes or unit.adopted


def _prepared_note_key(unit: Unit) -> str:
    return f"prepare command of {unit.grant} {unit.device} {unit.slot}"


def command_variables(unit: Unit, location: str) -> dict[str, str]:
    """Return the environment variables that tell an operator's command its unit and that unit's tenant."""
    network = unit.network.as_words() if unit.network else {}
    return {
        "SLOTWISE_DEVICE": unit.device,
        "SLOTWISE_LOCATION": location,
        "SLOTWISE_CLASS": unit.resource_class,
        "SLOTWISE_TYPE": unit.type or "",
        "SLOTWISE_SLOT": str(unit.slot),
        "SLOTWISE_ATTACH": unit.attach,
        "SLOTWISE_CLAIM": unit.claim or "",
        "SLOTWISE_PROJECT": unit.project or "",
        "SLOTWISE_REPLICA": "" if unit.replica is None else str(unit.replica),
        **{f"SLOTWISE_VF_{name.upper()}": network.get(name, "") for name in VfSettings.__struct_fields__},
    }
