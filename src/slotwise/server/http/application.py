"""Every API, and the console, is an application of the kind that is defined here."""

from abc import ABC, abstractmethod
from typing import Generic

import structlog
from starlette.responses import Response
from starlette.types import Receive, Scope

from slotwise.model.errors import SlotwiseError
from slotwise.server.http.request_context import ContextT

_log = structlog.get_logger()


class Application(ABC, Generic[ContextT]):
    """Gives each request exactly one response, whatever its handler raises."""

    async def respond(self, context: ContextT) -> Response:
        try:
            return await self.dispatch(context)
        except SlotwiseError as error:
            return self._refuse(context, error)
        except Exception:
            # The cause may name files or the database, so only the log gets it.
            _log.exception("a request failed")
            return self._refuse(context, SlotwiseError("The server failed. Its log has the cause."))

    @abstractmethod
    def new_context(self, scope: Scope, receive: Receive) -> ContextT: ...

    @abstractmethod
    async def dispatch(self, context: ContextT) -> Response:
        """Find the route, check the caller and call the handler, in the order that this API needs."""

    @abstractmethod
    def error_response(self, context: ContextT, error: SlotwiseError) -> Response:
        """Put an error in the form that this API's clients expect."""

    def _refuse(self, context: ContextT, error: SlotwiseError) -> Response:
        context.note_refusal(error.code)
        return self.error_response(context, error)
