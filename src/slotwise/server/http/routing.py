"""Routes are declared, and a request's method and path are matched to one of them."""

import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from starlette.routing import compile_path

from slotwise.server.http.request_context import ContextT, RequestContext

ResultT = TypeVar("ResultT")


@dataclass(frozen=True)
class Route(Generic[ContextT, ResultT]):
    """A method and a path, such as /v1/claims/{name}, with the handler that answers them.

    Each API has a subclass, which adds who may call the route. The metrics count a route under its path,
    or under `other` if `has_metric_label` is false.
    """

    method: str
    path: str
    handler: Callable[[ContextT], Awaitable[ResultT]]
    has_metric_label: bool = field(default=True, kw_only=True)

    @property
    def pattern(self) -> str:
        """The path as it is matched. A parameter that is written `{name:path}` may contain slashes."""
        return self.path


RouteT = TypeVar("RouteT", bound=Route[Any, Any])


class NoSuchRoute(Exception):
    """No route serves the request. Each API words this refusal in its own way.

    If the path is known, `pattern` is the one that it matched, and `allowed_methods` are that pattern's.
    """

    def __init__(self, pattern: str | None = None, allowed_methods: Sequence[str] = ()) -> None:
        super().__init__(pattern)
        self.pattern, self.allowed_methods = pattern, allowed_methods

    @property
    def is_wrong_method(self) -> bool:
        """Whether the answer is 405, rather than 404."""
        return self.pattern is not None


class _CompiledPattern(NamedTuple):
    pattern: str
    regex: re.Pattern[str]


class Router(Generic[RouteT]):
    """Finds the route for a request.

    `metric_prefix` goes before a route's path in the metrics. With `serves_head`, a GET route also answers
    HEAD. `unserved_patterns` are known paths that may have no route at all, and so get 405, not 404.
    """

    def __init__(
        self,
        routes: Iterable[RouteT],
        *,
        metric_prefix: str = "",
        serves_head: bool = False,
        unserved_patterns: Iterable[str] = (),
    ) -> None:
        self._metric_prefix = metric_prefix
        self._routes: dict[str, dict[str, list[RouteT]]] = {pattern: {} for pattern in unserved_patterns}
        for route in routes:
            self._routes.setdefault(route.pattern, {}).setdefault(route.method, []).insert(0, route)
        for by_method in self._routes.values():
            if serves_head and "GET" in by_method:
                by_method["HEAD"] = by_method["GET"]

        # So that few are tried, patterns are indexed by the leading segments that none has a parameter in,
        # and then by their last segment. Those that end in a parameter are under None, and under every other.
        depths = (pattern.partition("{")[0].count("/") - 1 for pattern in self._routes if "{" in pattern)
        self._index_depth = min(depths, default=0)
        self._index: dict[tuple[str, ...], dict[str | None, list[_CompiledPattern]]] = {}
        for pattern in self._routes:
            self._index.setdefault(self._leading_segments(pattern), {None: []})[_fixed_ending(pattern)] = []
        # Longer patterns come first, or a parameter that may contain slashes would swallow their endings.
        for pattern in sorted(self._routes, key=len, reverse=True):
            compiled = _CompiledPattern(pattern, compile_path(pattern)[0])
            for ending, patterns in self._index[self._leading_segments(pattern)].items():
                if _fixed_ending(pattern) in (ending, None):
                    patterns.append(compiled)

    def resolve(
        self, context: RequestContext, path: str, is_available: Callable[[RouteT], bool] | None = None
    ) -> RouteT:
        """Return the request's route, and note its path parameters and its metric label in the context.

        Of several available routes with one method and pattern, the one that was declared last wins.
        If there is none, this raises `NoSuchRoute`.
        """
        method, matched_pattern = context.method, None
        for pattern, regex in self._patterns_to_try(path):
            if (match := regex.fullmatch(path)) is None:
                continue
            for route in self._routes[pattern].get(method, ()):
                if is_available is None or is_available(route):
                    context.path_params = match.groupdict()
                    if route.has_metric_label:
                        context.note_route(self._metric_prefix + route.path)
                    return route
            matched_pattern = matched_pattern or pattern
        raise NoSuchRoute(matched_pattern, list(self._routes[matched_pattern]) if matched_pattern else ())

    def has_path(self, path: str) -> bool:
        return any(regex.fullmatch(path) for _, regex in self._patterns_to_try(path))

    def _patterns_to_try(self, path: str) -> Sequence[_CompiledPattern]:
        if (by_ending := self._index.get(self._leading_segments(path))) is None:
            return ()
        return by_ending.get(path.rpartition("/")[2]) or by_ending[None]

    def _leading_segments(self, path: str) -> tuple[str, ...]:
        return tuple(path.split("/")[1 : self._index_depth + 1])


def _fixed_ending(pattern: str) -> str | None:
    """Return a pattern's last segment, unless that has a parameter."""
    ending = pattern.rpartition("/")[2]
    return None if "{" in ending else ending
