"""Reads a form's values with the readers of documents, and words their errors as the form does."""

import re
from collections.abc import Callable, Mapping
from typing import TypeVar

from slotwise.formats.fields import Field
from slotwise.model.errors import BadInput

T = TypeVar("T")

_PATH_AND_PROBLEM = re.compile(r"(\w*(?:[.\[].*?)?): (.*)", re.DOTALL)


def read_form_value(
    reader: Callable[[Field], T], document: object, label: str, titles_by_path: Mapping[str, str] = {}
) -> T:
    """Read a document that was built from a form, whose user never wrote its paths.

    An error has the `label` instead, with the title of the first of `titles_by_path` that leads to it.
    """
    try:
        return reader(Field(document, ""))
    except BadInput as error:
        match = _PATH_AND_PROBLEM.fullmatch(error.detail)
        path, problem = match.groups() if match else ("", error.detail)
        title = next((f", {title}" for start, title in titles_by_path.items() if path.startswith(start)), "")
        raise BadInput(f"{label}{title}: {problem}") from None
