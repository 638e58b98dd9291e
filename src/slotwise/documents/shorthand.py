"""Needs, rules and conditions as one word each, for the command line and query strings.

These only build documents. The usual readers check them.
"""

import re
from collections.abc import Iterable

from slotwise.documents.fields import quoted
from slotwise.model.errors import BadInput

_NEED = re.compile(r"(?P<class>[^:=]+)(?::(?P<type>[^=]+))?(?:=(?P<count>[^=]+))?")


def needs_document(words: Iterable[str]) -> dict[str, object]:
    """From CLASS[:TYPE][=COUNT][,TRAIT][,ATTRIBUTE=VALUE]. A need is named after its class, in lower case."""
    needs: dict[str, object] = {}
    for word in words:
        head, *conditions = word.split(",")
        if not (found := _NEED.fullmatch(head)):
            raise BadInput(
                f"{quoted(word)} is not a need. Write it like PGPU=2 or VGPU:1g.5gb=1,CUSTOM_A100."
            )
        base = name = found["class"].strip().lower()
        for number in range(2, len(needs) + 2):
            name = f"{base}-{number}" if name in needs else name
        needs[name] = {
            "class": found["class"],
            "type": found["type"],
            "count": found["count"],
            "traits": [condition for condition in conditions if "=" not in condition],
            "where": where_document(condition for condition in conditions if "=" in condition),
        }
    return needs


def rule_document(kind: str, word: str) -> dict[str, object]:
    """From ATTRIBUTE[:NEED,NEED][@STRENGTH]."""
    rule, _, strength = word.partition("@")
    attribute, _, needs = rule.partition(":")
    covered = {"needs": needs.lower().split(",")} if needs else {}
    return {kind: attribute, "strength": strength or None, **covered}


def where_document(words: Iterable[str]) -> dict[str, list[str]]:
    """From ATTRIBUTE=VALUE. Any of an attribute's values will do."""
    where: dict[str, list[str]] = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not (name and equals):
            raise BadInput(f"{quoted(word)} is not a condition. Write it like rack=r1.")
        where.setdefault(name, []).append(value)
    return where
