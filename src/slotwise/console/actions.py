"""What all forms that change the ledger share: they ask before a loss, and say what they did."""

import hashlib
import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from starlette.responses import Response

from slotwise.console.request_context import ConsoleContext
from slotwise.console.route_declaration import redirect
from slotwise.console.urls import url

_OUTCOME_CHARACTERS = 1000  # It travels in a URL, whose length proxies limit.


class Question(NamedTuple):
    """Asks whether to go on. `losses` has a sentence for each thing that would go, with its details.

    `stamps` are not shown. They tell its subjects from later ones that would read the same.
    """

    title: str
    losses: Mapping[str, Sequence[str]]
    button: str
    cancel_url: str
    warning: str = ""
    stamps: Sequence[str] = ()


class ConfirmationNeeded(Exception):
    def __init__(self, question: Question) -> None:
        self.question = question


def require_confirmation(context: ConsoleContext, question: Question) -> None:
    """Stop an action, and show the question, unless the form answers this very question.

    Call it under the write lock, so that what goes is what was named. A form that is sent twice then gets
    the first one's answer, and is not asked again.
    """
    if context.fields.get("confirmed") != digest_of(question):
        raise ConfirmationNeeded(question)


def digest_of(value: object) -> str:
    """Return a short text by which a form can say what its page showed."""
    return hashlib.blake2b(ascii(value).encode(), digest_size=16).hexdigest()


def done(context: ConsoleContext, outcome: str, page: str, /, **query: object) -> Response:
    """Go on to a page that says what was done. The words are signed, so that no link can make them up."""
    signed = context.sessions.sign_outcome(context.cookie, textwrap.shorten(outcome, _OUTCOME_CHARACTERS))
    return redirect(url(page, **query, done=signed))
