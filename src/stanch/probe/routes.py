"""Count a process's requests and tasks by route. A route is a template from the code, never the path itself."""

from __future__ import annotations

import os
import sys

from stanch.model import meters

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    Request = dict[str, Any]
    """An ASGI scope or a WSGI environ."""
    Namer = Callable[[Any], "str | None"]

_OTHER = "(other)"
_MOST_ROUTES = 48  # Each is a meter in every sample, and an unknown in the regression.
_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"})

_active: dict[int, tuple[Request, Namer]] = {}
_known: dict[int, str] = {}
"""The names that a framework has told, or would have forgotten by the end, of active requests."""
_done: dict[str, int] = {}
_mounts: dict[int, tuple[Any, int, list[Any]]] = {}


def begin(request: Request, namer: Namer) -> bool:
    """Return whether it is new. A mounted application is called with its parent's request."""
    if id(request) in _active:
        return False
    _active[id(request)] = request, namer
    return True


def finish(request: Request) -> None:
    entry = _active.pop(id(request), None)
    if entry:  # Otherwise it began before a fork.
        route = _route(*entry)
        route = route if route in _done or len(_done) < _MOST_ROUTES else _OTHER
        _done[route] = _done.get(route, 0) + 1
    _known.pop(id(request), None)


def tell(request: Request, name: str) -> None:
    """Name an active request, unless the user has a function for that."""
    if _active.get(id(request), (None, None))[1] in (of_scope, of_environ):
        _known[id(request)] = name


async def call_asgi(app: Any, namer: Namer, scope: Request, receive: Any, send: Any) -> Any:
    is_counted = scope.get("type") != "lifespan" and begin(scope, namer)
    try:
        return await app(scope, receive, send)
    finally:
        if is_counted:
            finish(scope)


def call_wsgi(app: Any, namer: Namer, environ: Request, start_response: Callable[..., Any]) -> Iterable[bytes]:
    def note_route(*arguments: Any, **keywords: Any) -> Any:
        if id(environ) in _active and (name := _name(environ, namer)):
            _known[id(environ)] = name  # Flask forgets it before the application returns.
        return start_response(*arguments, **keywords)

    is_counted = begin(environ, namer)
    try:
        body: Iterable[bytes] = app(environ, note_route)
    finally:
        if is_counted:
            finish(environ)
    return body


def read() -> dict[str, float]:
    done = dict(_done)
    values: dict[str, float] = {meters.ROUTE_DONE_PREFIX + route: count for route, count in done.items()}
    for entry in list(_active.values()):
        route = _route(*entry)
        key = meters.ROUTE_ACTIVE_PREFIX + (route if route in done else _OTHER)
        values[key] = values.get(key, 0) + 1
    return values | {meters.STEPS: sum(done.values())}


def of_scope(scope: Request) -> str | None:
    """Starlette and FastAPI leave the route that matched in the scope, and Litestar its template."""
    route = scope.get("route")
    included: Any = scope.get("fastapi", {}).get("effective_route_context")  # It has the routers' prefixes.
    if included is not None and included.original_route is route:
        route = included.starlette_route or included
    prefix = _mount_prefix(scope)
    is_mount = hasattr(route, "routes")
    path = (None if is_mount else getattr(route, "path", None)) or scope.get("path_template")
    if path or prefix:
        return prefix + (path or "/*")  # What is mounted may leave no route.
    return getattr(scope.get("endpoint"), "__name__", None)


def of_environ(environ: Request) -> str | None:
    rule = getattr(environ.get("werkzeug.request"), "url_rule", None) or environ.get("bottle.route")
    return getattr(rule, "rule", None)


def _name(request: Request, namer: Namer) -> str | None:
    try:
        return _known.get(id(request)) or namer(request)
    except Exception:
        return None  # It counts as another route.


def _route(request: Request, namer: Namer) -> str:
    name, method = _name(request, namer), request.get("method") or request.get("REQUEST_METHOD")
    return _OTHER if not name else f"{method} {name}" if method in _METHODS else name


def _mount_prefix(scope: Request) -> str:
    """Return the templates of the mounts that have matched. The scope has only the text that they matched."""
    matched = scope.get("root_path", "")[len(scope["app_root_path"]) :] if "app_root_path" in scope else ""
    owner, prefix = scope.get("router"), ""
    while matched:
        matches = ((mount, mount.path_regex.match(matched + "/")) for mount in _mounts_of(owner))
        owner, match = next((pair for pair in matches if pair[1]), (None, None))
        if owner is None or match is None:
            break
        prefix, matched = prefix + owner.path, ("/" + match["path"]).removesuffix("/")
    return prefix


def _mounts_of(owner: Any) -> list[Any]:
    routes = getattr(owner, "routes", None) or ()
    if routes and _mounts.get(id(routes), (None, 0))[1] != len(routes):
        flatten = getattr(sys.modules.get("fastapi.routing"), "iter_route_contexts", list)
        mounts = [route for route in flatten(routes) if hasattr(route, "routes") and hasattr(route, "path_regex")]
        if len(_mounts) >= _MOST_ROUTES:
            _mounts.clear()
        _mounts[id(routes)] = routes, len(routes), mounts
    return _mounts[id(routes)][2] if routes else []


def _forget() -> None:
    for table in (_active, _known, _done):
        table.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget)
