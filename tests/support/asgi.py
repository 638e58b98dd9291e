"""One of the server's applications by itself, with no tracing around it."""


def as_asgi(application):
    async def serve(scope, receive, send):
        response = await application.respond(application.new_context(scope, receive))
        await response(scope, receive, send)

    return serve
