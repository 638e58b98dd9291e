"""Reading a request: its headers, its query, and its body up to a bound."""

from starlette.datastructures import QueryParams
from starlette.requests import Request

from slotwise.model.errors import BadInput, TooLarge

_NO_QUERY = QueryParams()


def headers_of(http: Request) -> dict[str, str]:
    """By their names in lower case. Of several with one name, the first."""
    return {name.decode("latin-1"): value.decode("latin-1") for name, value in http.scope["headers"][::-1]}


def query_of(http: Request) -> QueryParams:
    return http.query_params if http.scope["query_string"] else _NO_QUERY


async def read_body(http: Request, limit: int) -> bytes:
    data = bytearray()
    while (message := await http.receive())["type"] == "http.request":
        data += message.get("body", b"")
        if len(data) > limit:
            raise TooLarge(f"The body is over {limit >> 20} MiB. Send less.")
        if not message.get("more_body"):
            return bytes(data)
    raise BadInput("The body ended early. Send it again.")
