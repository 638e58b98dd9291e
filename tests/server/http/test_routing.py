"""Matching a request to a route."""

import pytest

from slotwise.server.http.request_context import RequestContext
from slotwise.server.http.routing import NoSuchRoute, Route, Router

ROUTES = (
    Route("GET", "/hosts", "list"),
    Route("GET", "/hosts/{name:path}", "show"),
    Route("PUT", "/hosts/{name:path}", "old report"),
    Route("PUT", "/hosts/{name:path}", "report"),
    Route("PUT", "/hosts/{name:path}/cordon", "cordon"),
)


def resolve(method, path, is_available=None, **options):
    scope = {"type": "http", "method": method, "path": path, "query_string": b"", "headers": []}
    context = RequestContext(scope, receive=None, ledger=None)
    return Router(ROUTES, **options).resolve(context, path, is_available).handler, context.path_params


def refusal(method, path, **options):
    with pytest.raises(NoSuchRoute) as caught:
        resolve(method, path, **options)
    return caught.value.is_wrong_method, list(caught.value.allowed_methods)


def test_the_longest_pattern_that_has_the_method_wins():
    assert resolve("PUT", "/hosts/a/b/cordon") == ("cordon", {"name": "a/b"})
    assert resolve("GET", "/hosts/a/cordon") == ("show", {"name": "a/cordon"})


def test_the_last_available_route_wins():
    assert resolve("PUT", "/hosts/a")[0] == "report"
    assert resolve("PUT", "/hosts/a", lambda route: route.handler != "report")[0] == "old report"


def test_a_wrong_method_is_told_from_an_unknown_path():
    assert refusal("GET", "/nowhere") == (False, [])
    assert refusal("DELETE", "/hosts/a") == (True, ["GET", "PUT"])
    assert refusal("GET", "/retired", unserved_patterns=["/retired"]) == (True, [])


def test_head_is_served_only_where_an_api_asks_for_it():
    assert refusal("HEAD", "/hosts") == (True, ["GET"])
    assert resolve("HEAD", "/hosts", serves_head=True)[0] == "list"
