"""ASGI and WSGI middleware that count requests as steps, by route. Bodies and messages pass through untouched."""

import os
import threading
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from stanch.integrations.printable import PrintableDiagnosis
from stanch.integrations.watching import Watch
from stanch.model import meters, wire
from stanch.model.diagnosis import Diagnosis
from stanch.probe import sampler

Request = dict[str, Any]
"""An ASGI scope or a WSGI environ."""

_OTHER = "(other)"
_MOST_ROUTES = 48
_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"})
_ROUTE_KEY = "stanch.route"


class _Middleware:
    def __init__(
        self,
        app: Any,
        *,
        route: Callable[[Request], str | None] | None = None,
        output: str | None = None,
        trace: bool = False,
    ) -> None:
        """`route` names a request's route, where the framework does not. In `output`, `{pid}` is the process's id."""
        self.app = app
        self._name_route = route or self._default_route
        self._output, self._trace = output, trace
        self._pid = 0
        self._lock = threading.Lock()
        self._watch: Watch | None = None
        self._active: dict[int, Request] = {}
        self._done: dict[str, int] = {}

    @property
    def diagnosis(self) -> Diagnosis:
        self._begin()
        if self._watch:
            return self._watch.start().diagnosis
        from stanch.supervisor.remote import Remote

        with Remote(os.environ[wire.ADDRESS_VARIABLE]) as visit:
            return PrintableDiagnosis.of(visit.diagnosis())

    def _begin(self) -> None:
        """Start in the process that serves, which may be a fork of the one that loaded the application."""
        with self._lock:
            if self._pid == os.getpid():
                return
            self._pid = os.getpid()
            self._done.clear()
            sampler.counters[id(self)] = self._read
            if wire.ADDRESS_VARIABLE not in os.environ:  # Under `stanch run` there is a supervisor already.
                output = self._output and self._output.replace("{pid}", str(self._pid))
                self._watch = Watch(output=output, trace=self._trace, announce=True)
                threading.Thread(target=self._watch.start, name="stanch-start", daemon=True).start()

    def _finish(self, request: Request) -> None:
        route, done = request.get(_ROUTE_KEY) or self._route(request), self._done
        if route not in done and len(done) >= _MOST_ROUTES:
            route = _OTHER
        del self._active[id(request)]
        done[route] = done.get(route, 0) + 1

    def _route(self, request: Request) -> str:
        """Return a route's template, and never the path itself, which may hold users' data."""
        try:
            name = self._name_route(request)
        except Exception:
            name = None
        method = request.get("method") or request.get("REQUEST_METHOD")
        return _OTHER if not name else f"{method} {name}" if method in _METHODS else name

    def _default_route(self, request: Request) -> str | None:
        raise NotImplementedError

    def _read(self) -> dict[str, float]:
        done = dict(self._done)
        values: dict[str, float] = {meters.ROUTE_DONE_PREFIX + route: count for route, count in done.items()}
        for request in list(self._active.values()):
            route = request.get(_ROUTE_KEY) or self._route(request)
            key = meters.ROUTE_ACTIVE_PREFIX + (route if route in done else _OTHER)
            values[key] = values.get(key, 0) + 1
        return values | {meters.STEPS: sum(done.values())}


class ASGIMiddleware(_Middleware):
    async def __call__(self, scope: Request, receive: Any, send: Callable[[Any], Awaitable[None]]) -> None:
        if self._pid != os.getpid():
            self._begin()
        if scope["type"] == "lifespan":
            await self.app(scope, receive, send)
            return
        self._active[id(scope)] = scope
        try:
            await self.app(scope, receive, send)
        finally:
            self._finish(scope)

    def _default_route(self, request: Request) -> str | None:
        """Starlette and FastAPI leave the route that matched in the scope, and Litestar its template."""
        path = getattr(request.get("route"), "path", None) or request.get("path_template")
        return path or getattr(request.get("endpoint"), "__name__", None)


class WSGIMiddleware(_Middleware):
    def __call__(self, environ: Request, start_response: Callable[..., Any]) -> Iterable[bytes]:
        if self._pid != os.getpid():
            self._begin()

        def note_route(*arguments: Any, **keywords: Any) -> Any:
            environ[_ROUTE_KEY] = self._route(environ)  # Flask forgets it before the application returns.
            return start_response(*arguments, **keywords)

        self._active[id(environ)] = environ
        try:
            body: Iterable[bytes] = self.app(environ, note_route)
        finally:
            self._finish(environ)
        return body

    def _default_route(self, request: Request) -> str | None:
        rule = getattr(request.get("werkzeug.request"), "url_rule", None) or request.get("bottle.route")
        return getattr(rule, "rule", None)
