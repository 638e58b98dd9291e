"""How a device is built: what it offers when it is idle. Devices of one model share one `DeviceShape`."""

from collections.abc import Iterable, Mapping

from msgspec.structs import astuple

from slotwise.model.base import Value
from slotwise.model.hosts import Offer
from slotwise.model.records.allocations import mode_of
from slotwise.state import device_cells
from slotwise.state.interning import InternTable

MODEL_ATTRIBUTES = ("model", "product", "product_id", "vendor_id")
"""The attributes that tell models of device apart."""

STARTS_COMPARED = 32
"""How many positions are ranked for a unit. Real cards have no more, and any others can still be used."""


class OfferShape(Value, frozen=True):
    """The part of an `Offer` that is the same on every device of a model."""

    resource_class: str
    type: str | None
    mode: str | None
    count: int | None
    size: int
    starts: tuple[int, ...] | None
    suits_vm: bool

    def to_offer(self) -> Offer:
        not_for_vm = None if self.suits_vm else "only a container may have it"
        return Offer(
            self.resource_class,
            self.type,
            self.count,
            self.size,
            self.starts,
            self.mode,
            not_for_vm=not_for_vm,
        )


class DeviceShape:
    """A model of device. An offer is known by its position in `offers`, which is its offer number."""

    __slots__ = (
        "__weakref__",
        "independent",
        "model",
        "offers",
        "offers_by_class",
        "ranking_steps",
        "totals",
        "traits",
        "wide_modes",
    )

    def __init__(
        self,
        offers: tuple[OfferShape, ...],
        independent: bool,
        traits: tuple[str, ...],
        model_attributes: tuple[str | None, ...],
    ) -> None:
        self.model = repr((*map(astuple, offers), independent, traits, *model_attributes))
        """A name for the shape that is the same on every server, so that it can break ties."""
        self.offers = tuple(offer.to_offer() for offer in offers)
        """The offers without handles, and with nothing occupied or barred."""
        self.traits = traits
        self.independent = independent
        """Whether no mode excludes another, as on a provider that was made through Placement."""
        self.totals = tuple(
            device_cells.most_units(device_cells.starts_of(offer), offer.size) for offer in self.offers
        )
        """The units that each offer gives on an idle device."""
        self.offers_by_class = _offer_numbers_by_class(self.offers)
        self.wide_modes = {mode_of(offer) for offer in self.offers if offer.size > 1}
        """The modes in which some unit covers several cells. In any other, all slots are equal."""
        self.ranking_steps = _ranking_steps(self.offers)
        """The most steps that it takes to choose a position for one unit."""


_device_shapes = InternTable(DeviceShape, recent=256)


def device_shape(
    offers: Iterable[Offer], traits: tuple[str, ...], attributes: Mapping[str, str], *, independent: bool
) -> DeviceShape:
    offer_shapes = [
        OfferShape(
            offer.resource_class,
            offer.type,
            offer.mode,
            offer.count,
            offer.size,
            offer.starts,
            not offer.not_for_vm,
        )
        for offer in offers
    ]
    return _device_shapes(
        tuple(offer_shapes), independent, traits, tuple(map(attributes.get, MODEL_ATTRIBUTES))
    )


def _offer_numbers_by_class(offers: tuple[Offer, ...]) -> dict[str, tuple[int, ...]]:
    numbers: dict[str, tuple[int, ...]] = {}
    for number, offer in enumerate(offers):
        numbers[offer.resource_class] = (*numbers.get(offer.resource_class, ()), number)
    return numbers


def _ranking_steps(offers: tuple[Offer, ...]) -> int:
    wide_start_counts = [len(offer.slots) for offer in offers if offer.size > 1]
    starts_compared = min(max(wide_start_counts, default=1), STARTS_COMPARED)
    return (len(offers) + sum(wide_start_counts)) * starts_compared
