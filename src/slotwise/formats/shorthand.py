"""Expands the one-word forms of needs, rules and conditions, as typed in commands, queries and CSV cells.

These functions only build the document that a request file would hold. `read_request` then checks it.
"""

import re
from collections.abc import Collection, Iterable

from slotwise.formats.fields import quoted
from slotwise.model.errors import BadInput

_NEED = re.compile(r"(?P<class>[^:=]+)(?::(?P<type>[^=]+))?(?:=(?P<count>[^=]+))?")
_NETWORK_PREFIX = "network."


def needs_document(words: Iterable[str]) -> dict[str, object]:
    """Expand words such as `PGPU=2 else VGPU:3g.20gb VCPU=8` into the `needs` of a request.

    Each need is named after its class, in lower case. A word after `else` is an alternative to the last need.
    """
    choices_by_need: dict[str, list[object]] = {}
    name = ""
    follows_else = False
    for word in words:
        if word == "else" and choices_by_need and not follows_else:
            follows_else = True
            continue
        choice = _expand_choice(word)
        if not follows_else:
            name = _find_unused_name(str(choice["class"]).strip().lower(), choices_by_need)
        choices_by_need.setdefault(name, []).append(choice)
        follows_else = False
    if follows_else:
        raise BadInput("`else` needs an alternative after it, as in: PGPU else VGPU:3g.20gb")
    return {name: choices if len(choices) > 1 else choices[0] for name, choices in choices_by_need.items()}


def _find_unused_name(base: str, used_names: Collection[str]) -> str:
    """Return the first of `base`, `base-2`, `base-3` and so on that is not in use."""
    name, number = base, 1
    while name in used_names:
        number += 1
        name = f"{base}-{number}"
    return name


def _expand_choice(word: str) -> dict[str, object]:
    """Expand CLASS[:TYPE][=COUNT][,TRAIT][,ATTRIBUTE=VALUE][,network.KEY=VALUE] into one choice of a need."""
    head, *conditions = word.split(",")
    match = _NEED.fullmatch(head)
    if not match:
        raise BadInput(f"{quoted(word)} is not a need. Write it like PGPU=2 or VGPU:1g.5gb=1,CUSTOM_A100.")
    choice: dict[str, object] = match.groupdict()
    if conditions:
        choice["traits"] = [condition for condition in conditions if "=" not in condition]
        where = where_document(condition for condition in conditions if "=" in condition)
        settings = {name: where.pop(name) for name in list(where) if name.startswith(_NETWORK_PREFIX)}
        choice["where"] = where
        if settings:
            choice["network"] = {
                name.removeprefix(_NETWORK_PREFIX): values[0] if len(values) == 1 else values
                for name, values in settings.items()
            }
    return choice


def rule_document(kind: str, word: str) -> dict[str, object]:
    """Expand ATTRIBUTE[:NEED,NEED][@STRENGTH] into a rule of this `kind`. NEED=N sets a ratio."""
    head, _, strength = word.partition("@")
    attribute, _, need_words = head.partition(":")
    rule: dict[str, object] = {kind: attribute, "strength": strength or None}
    if need_words:
        names_and_terms = [need_word.partition("=") for need_word in need_words.lower().split(",")]
        rule["needs"] = [name for name, _, _ in names_and_terms]
        if "=" in need_words:
            rule["ratio"] = [term or "1" for _, _, term in names_and_terms]
    return rule


def host_rule_document(kind: str, word: str) -> dict[str, object]:
    """Expand ATTRIBUTE[:EVERY][@STRENGTH] into a rule on hosts whose `kind` is same or distinct."""
    head, _, strength = word.partition("@")
    attribute, _, every = head.partition(":")
    return {kind: attribute, "strength": strength or None, "every": every or None}


def levels_document(word: str) -> list[str]:
    """Expand LEVEL,LEVEL into a list of levels. The word `none` is an empty one."""
    return [] if word == "none" else word.split(",")


def where_document(words: Iterable[str]) -> dict[str, list[str]]:
    """Expand words of the form ATTRIBUTE=VALUE into a `where`. Any of an attribute's values will do."""
    where: dict[str, list[str]] = {}
    for word in words:
        name, equals_sign, value = word.partition("=")
        if not (name and equals_sign):
            raise BadInput(f"{quoted(word)} is not a condition. Write it like rack=r1.")
        where.setdefault(name, []).append(value)
    return where
