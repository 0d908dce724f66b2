"""ASGI and WSGI middleware that count requests as steps, by route. Bodies and messages pass through untouched."""

import logging
import os
import threading
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from stanch.integrations.printable import PrintableDiagnosis
from stanch.integrations.watching import Watch
from stanch.model import wire
from stanch.model.diagnosis import Diagnosis
from stanch.model.errors import StanchError
from stanch.probe import frameworks, routes

Request = dict[str, Any]
"""An ASGI scope or a WSGI environ."""


class Middleware:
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
        self._name_route = route
        self._output, self._trace = output, trace
        self._pid = 0
        self._lock = threading.Lock()
        self._watch: Watch | None = None

    @property
    def is_serving(self) -> bool:
        """It has been called in this process."""
        return self._pid == os.getpid()

    @property
    def diagnosis(self) -> Diagnosis:
        self._begin()
        if self._watch:
            return self._watch.start().diagnosis
        from stanch.supervisor.remote import Remote

        try:
            with Remote(os.environ[wire.ADDRESS_VARIABLE]) as visit:
                return PrintableDiagnosis.of(visit.diagnosis())
        except (OSError, EOFError):
            raise StanchError("stanch's supervisor has ended") from None

    def _begin(self) -> None:
        """Start in the process that serves, which may be a fork of the one that loaded the application."""
        with self._lock:
            if self.is_serving:
                return
            self._pid = os.getpid()
            frameworks.has_middleware = True
            if wire.ADDRESS_VARIABLE not in os.environ:  # Under `stanch run` there is a supervisor already.
                output = self._output and self._output.replace("{pid}", str(self._pid))
                self._watch = Watch(output=output, trace=self._trace, announce=True)
                threading.Thread(target=_start, args=[self._watch], name="stanch-start", daemon=True).start()


def _start(watch: Watch) -> None:
    try:
        watch.start()
    except StanchError as error:
        logging.getLogger("stanch").warning("This process is not watched: %s", error)


class ASGIMiddleware(Middleware):
    async def __call__(self, scope: Request, receive: Any, send: Callable[[Any], Awaitable[None]]) -> None:
        if not self.is_serving:
            self._begin()
        await routes.call_asgi(self.app, self._name_route or routes.of_scope, scope, receive, send)


class WSGIMiddleware(Middleware):
    def __call__(self, environ: Request, start_response: Callable[..., Any]) -> Iterable[bytes]:
        if not self.is_serving:
            self._begin()
        return routes.call_wsgi(self.app, self._name_route or routes.of_environ, environ, start_response)
