"""The config's entries that offer devices: rules under `devices` and `usb`, and `declared` devices."""

from typing import Literal, get_args

from msgspec.structs import replace

from slotwise.agent.config_selectors import PCI_KEYS, USB_KEYS, DeviceSelector, read_selector
from slotwise.agent.kinds.hooks import HOOK_KEYS, LifecycleHooks, read_command, read_hooks
from slotwise.formats.fields import Field
from slotwise.formats.handles import read_device_node
from slotwise.formats.names import read_attributes, read_class, read_name, read_traits
from slotwise.model import limits
from slotwise.model.base import Value
from slotwise.model.handles import Handle

OfferForm = Literal["whole", "vfs", "mdevs", "vgpus", "mig", "partitions"]
"""A value of a rule's `offer` key: the form in which a card is handed out."""

# Each of these keys of a rule means something only for these forms.
_FORMS_BY_KEY: dict[str, tuple[OfferForm, ...]] = {
    "types": ("mdevs", "vgpus", "mig"),
    "vfs": ("vfs",),
    "erase": ("whole",),
    "mixed_sizes": ("vgpus", "mdevs"),
    "images": ("whole",),
    "allow_flashing": ("whole",),
}
_HANDLE_KINDS_BY_LOCATION_KEY = {"hyperv_location": "hyperv", "powervm_drc_index": "powervm"}
_MAX_IMAGES = 64


class DeviceRule(Value, frozen=True):
    """A rule that selects devices, and says how they are offered, prepared and cleaned."""

    selector: DeviceSelector
    offer_forms: tuple[OfferForm, ...] = ()  # Without any, a card is offered in the finest form that it has.
    types: tuple[str, ...] = ()  # These are patterns for mdev types, vGPU types and MIG profiles.
    resource_class: str | None = None
    traits: tuple[str, ...] = ()
    attributes: dict[str, str] = {}
    vf_count: int | None = None  # This many VFs are made on a card that has none.
    mixed_sizes: bool = False
    images: dict[str, tuple[str, ...]] = {}  # These are the commands that program an FPGA, by image name.
    allow_flashing: bool = False  # A VM may have an FPGA's management engine.
    hooks: LifecycleHooks = LifecycleHooks()
    # Only a rule that comes from an OpenStack `device_spec` sets the fields below.
    pci_type: str | None = None  # This is the type of the whole card's offer or of its VFs', as "type-VF".
    keep_driver: bool = False
    one_time_use: bool = False


class DeviceDeclaration(Value, frozen=True):
    """A device that cannot be discovered, as the config describes it."""

    id: str
    resource_class: str
    handle: Handle
    count: int | None  # This many tenants may share it. Without a count it is handed out whole.
    numa: int | None
    traits: tuple[str, ...]
    attributes: dict[str, str]
    hooks: LifecycleHooks


def read_pci_rule(field: Field) -> DeviceRule:
    """Read an entry of `devices`."""
    field.allow_only_keys(
        *("match", "offer", "types", "class", "traits", "attributes", "vfs", "mixed_sizes"),
        *("images", "allow_flashing", *HOOK_KEYS),
    )
    types = tuple(item.text() for item in field["types"].items())
    stated_forms: tuple[OfferForm, ...] = tuple(
        item.choice(get_args(OfferForm)) for item in field["offer"].items()
    )
    erase, mixed_sizes = field["erase"].boolean(), field["mixed_sizes"].boolean()
    images = {
        read_name(name): _read_image_command(command)
        for name, command in field["images"].entries(_MAX_IMAGES)
    }
    settings = {
        "types": types,
        "vfs": field["vfs"],
        "erase": erase,
        "mixed_sizes": mixed_sizes,
        "images": images,
        "allow_flashing": field["allow_flashing"].boolean(),
    }
    offer_forms = _resolve_offer_forms(field, stated_forms, [key for key in settings if settings[key]])
    return replace(
        _read_common_keys(field, PCI_KEYS, can_erase=True),
        offer_forms=offer_forms,
        types=types,
        vf_count=field["vfs"].integer(1, limits.CELLS) if field["vfs"] else None,
        mixed_sizes=mixed_sizes,
        images=images,
        allow_flashing=field["allow_flashing"].boolean(),
    )


def read_usb_rule(field: Field) -> DeviceRule:
    """Read an entry of `usb`."""
    return _read_common_keys(
        field.allow_only_keys("match", "class", "traits", "attributes", *HOOK_KEYS), USB_KEYS
    )


def read_declaration(field: Field) -> DeviceDeclaration:
    """Read an entry of `declared`, which has either device nodes or a hypervisor's name for the device."""
    location_keys = ("device_nodes", *_HANDLE_KINDS_BY_LOCATION_KEY)
    hook_keys = (key for key in HOOK_KEYS if key != "reset")
    field.allow_only_keys("id", "class", *location_keys, "count", "numa", "traits", "attributes", *hook_keys)
    given_keys = [key for key in location_keys if field[key].items()]
    if len(given_keys) != 1:
        raise field.error(f"needs exactly one of {', '.join(location_keys)}. Say where the device is.")
    location_key = given_keys[0]
    device_nodes = tuple(map(read_device_node, field["device_nodes"].items()))
    if field["count"] and not device_nodes:
        raise field["count"].error("is for device_nodes that tenants may share. Leave it out.")
    handle = Handle(
        _HANDLE_KINDS_BY_LOCATION_KEY.get(location_key, "node"),
        prepared=True,
        location=None if device_nodes else field[location_key].text(),
        device_nodes=device_nodes,
    )
    return DeviceDeclaration(
        id=field["id"].text(),
        resource_class=read_class(field["class"]),
        handle=handle,
        count=field["count"].integer(1, limits.CELLS) if field["count"] else None,
        numa=field["numa"].integer(0, limits.AMOUNT) if field["numa"] else None,
        traits=read_traits(field["traits"]),
        attributes=read_attributes(field["attributes"]),
        hooks=read_hooks(field),
    )


def _resolve_offer_forms(
    rule_field: Field, stated_forms: tuple[OfferForm, ...], given_keys: list[str]
) -> tuple[OfferForm, ...]:
    """Return the forms that a rule states, or else those that its other keys imply, as `vfs: 4` implies VFs.

    A key that applies to none of the stated forms is refused.
    """
    if not stated_forms:
        return tuple(form for key in given_keys for form in _FORMS_BY_KEY[key])
    for key in given_keys:
        if set(stated_forms).isdisjoint(_FORMS_BY_KEY[key]):
            forms = " or ".join(_FORMS_BY_KEY[key])
            raise rule_field[key].error(f"applies only to {forms}. Add that to `offer`, or leave this out.")
    return stated_forms


def _read_image_command(field: Field) -> tuple[str, ...]:
    command = read_command(field)
    if not command:
        raise field.error("has no command. Give the one that programs this image.")
    return command


def _read_common_keys(field: Field, selector_keys: tuple[str, ...], *, can_erase: bool = False) -> DeviceRule:
    """Return a rule with only the keys that PCI and USB rules share."""
    return DeviceRule(
        selector=read_selector(field["match"], field.path, selector_keys),
        resource_class=read_class(field["class"]) if field["class"] else None,
        traits=read_traits(field["traits"]),
        attributes=read_attributes(field["attributes"]),
        hooks=read_hooks(field, can_erase=can_erase),
    )
