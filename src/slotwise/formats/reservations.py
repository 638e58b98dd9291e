"""Reads what asks for a reservation or for maintenance windows."""

from slotwise.formats.ends import read_start, read_until
from slotwise.formats.fields import Field
from slotwise.formats.requests import read_request
from slotwise.model import limits
from slotwise.model.reservations import NewReservation, NewWindows


def read_new_reservation(field: Field) -> NewReservation:
    field.allow_only_keys("request", "from", "until")
    if not field["request"]:
        raise field["request"].error(
            "is missing. Give what is to be reserved, such as {needs: {gpu: {class: PGPU}}}."
        )
    if field["request"]["reservation"]:
        raise field["request"]["reservation"].error("is for claims. A reservation cannot draw on another.")
    if field["request"]["until"]:
        raise field["request"]["until"].error("belongs beside `from`, and not in the request. Move it there.")
    request = read_request(field["request"])
    if request.queue:
        raise field["request"]["queue"].error(
            "is for claims. A reservation is accepted or refused at once. Leave it out."
        )
    until = read_until(field["until"]) if field["until"] else None
    return NewReservation(request, read_start(field["from"]), until)


def read_new_windows(field: Field) -> NewWindows:
    """Read which hosts to close, when and why. A host that is listed twice counts once."""
    field.allow_only_keys("hosts", "from", "until", "device", "reason")
    hosts = tuple(dict.fromkeys(item.text() for item in field["hosts"].items(limits.HOSTS_IN_A_DRAIN)))
    if not hosts:
        raise field["hosts"].error("names no host. List those to close.")
    return NewWindows(
        hosts,
        read_start(field["from"]),
        read_until(field["until"]),
        field["device"].optional_text(),
        field["reason"].optional_text(),
    )
