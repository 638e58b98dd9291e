"""Reads a claim's labels, and changes to them."""

import re

from slotwise.formats.fields import Field, quoted
from slotwise.model import limits
from slotwise.model.claim_changes import ClaimLabelChange
from slotwise.model.errors import BadInput

_KEY = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._/-]*[A-Za-z0-9])?")


def read_labels(field: Field) -> dict[str, str]:
    """Read labels, and return them in the order of their keys."""
    entries = field.entries(limits.LABELS)
    return dict(sorted((read_label_key(key), _read_value(value)) for key, value in entries))


def read_label_change(field: Field) -> ClaimLabelChange:
    """Read the labels to set. One whose value is null is to be removed."""
    field.allow_only_keys("labels")
    if not (entries := field["labels"].entries(2 * limits.LABELS)):
        raise field["labels"].error("is missing or empty. Give each a value, or null to remove it.")
    return ClaimLabelChange(
        {read_label_key(key): _read_value(value) if value else None for key, value in entries}
    )


def read_label_key(field: Field) -> str:
    key = field.text()
    if len(key) > limits.LABEL_CHARACTERS or not _KEY.fullmatch(key):
        raise field.error(
            f"{quoted(key)} is not a valid key for a label. Use up to {limits.LABEL_CHARACTERS} letters, "
            "digits, '.', '_', '/' and '-', with a letter or digit at each end."
        )
    return key


def labels_document(words: tuple[str, ...], *, may_remove: bool = False) -> dict[str, str | None]:
    """Expand words of the form KEY=VALUE. With `may_remove`, KEY- stands for null."""
    labels: dict[str, str | None] = {}
    for word in words:
        key, equals_sign, value = word.partition("=")
        if not equals_sign and not (may_remove and key.endswith("-")):
            removal = ", or team- to remove one" if may_remove else ""
            raise BadInput(f"{quoted(word)} is not a label. Write it like team=vision{removal}.")
        if (key := key if equals_sign else key[:-1]) in labels:
            raise BadInput(f"The label {quoted(key)} is given twice. Keep one.")
        labels[key] = value if equals_sign else None
    return labels


def _read_value(field: Field) -> str:
    value = field.text()
    if len(value) > limits.LABEL_CHARACTERS or not value.isprintable():
        raise field.error(f"must be one line of up to {limits.LABEL_CHARACTERS} printable characters.")
    return value
