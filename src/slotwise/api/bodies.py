"""Reading a request's body, up to a bound."""

from starlette.requests import ClientDisconnect, Request

from slotwise.model.errors import BadInput, TooLarge


async def read_body(http: Request, limit: int) -> bytes:
    data = bytearray()
    try:
        async for chunk in http.stream():
            data += chunk
            if len(data) > limit:
                raise TooLarge(f"The body is over {limit >> 20} MiB. Send less.")
    except ClientDisconnect:
        raise BadInput("The body ended early. Send it again.") from None
    return bytes(data)
