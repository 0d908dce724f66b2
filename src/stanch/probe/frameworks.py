"""Count the requests and tasks of a server that has no middleware, by hooks that go when stanch does.

A program that only has a server on the side, for its metrics say, is left alone: requests are not its steps.
"""

from __future__ import annotations

import sys
from functools import partial, wraps
from os.path import basename
from threading import main_thread

from stanch.model.debug import describe_failure
from stanch.probe import frames, routes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Undo = Callable[[], object]

_SERVERS = frozenset(
    {"celery", "daphne", "django", "granian", "gunicorn", "hypercorn", "uvicorn", "waitress", "werkzeug"}
)

has_middleware = False
"""Set by the middleware, which then counts the requests itself."""

_is_server = False
_undo: dict[tuple[str, str], Undo] = {}
_tasks: dict[int, dict[str, Any]] = {}


def read() -> dict[str, float]:
    """Hook each framework that the program has loaded since the last time, and return the counts."""
    global _is_server
    for module, name, hook in _HOOKS:
        if (module, name) not in _undo and (owner := getattr(sys.modules.get(module), "__dict__", {}).get(name)):
            if not (has_middleware or _is_server or (_is_server := _runs_a_server())):
                break
            try:
                _undo[module, name] = hook(owner)
            except Exception as error:  # A release unlike the hook: its requests go uncounted.
                describe_failure(error, f"counting {module}'s requests")
                _undo[module, name] = bool
    values = routes.read() if has_middleware or _undo else {}
    return values if has_middleware or len(values) > 1 else {}


def unhook() -> None:
    while _undo:
        _undo.popitem()[1]()
    while _tasks:
        routes.finish(_tasks.popitem()[1])


def _runs_a_server() -> bool:
    stack = frames.chain(frames.of_threads().get(main_thread().ident or 0))
    packages = {str(frame.f_globals.get("__name__")).partition(".")[0] for frame in stack}
    main = getattr(sys.modules.get("__main__"), "__dict__", {})  # A greenlet's stack does not lead back to it.
    packages |= {basename(str(main.get("__file__"))), str(main.get("__package__"))}
    return bool(packages & _SERVERS) or "uwsgi" in sys.modules


def _replace(owner: type, name: str, wrap: Callable[[Any], Any]) -> Undo:
    original = vars(owner)[name]
    wrapper = wraps(original)(wrap(original))
    setattr(owner, name, wrapper)

    def undo() -> None:
        if vars(owner).get(name) is wrapper:  # If something has wrapped it again since, it stays.
            setattr(owner, name, original)

    return undo


def _asgi(original: Any) -> Any:
    async def call(self: object, scope: Any, receive: Any, send: Any) -> Any:
        if has_middleware:
            return await original(self, scope, receive, send)
        return await routes.call_asgi(partial(original, self), routes.of_scope, scope, receive, send)

    return call


def _wsgi(original: Any) -> Any:
    def call(self: object, environ: Any, start_response: Any) -> Any:
        if has_middleware:
            return original(self, environ, start_response)
        return routes.call_wsgi(partial(original, self), routes.of_environ, environ, start_response)

    return call


def _django_view(original: Any) -> Any:
    def resolve_request(self: object, request: Any) -> Any:
        match = original(self, request)
        view = getattr(match.func, "view_class", match.func)
        view = view if hasattr(view, "__qualname__") else type(view)
        name = f"/{match.route.removeprefix('^')} ({view.__module__}.{view.__qualname__})"
        routes.tell(getattr(request, "scope", None) or request.META, name)
        return match

    return resolve_request


def _celery(_: object) -> Undo:
    signals = sys.modules["celery.signals"]
    task_prerun, task_postrun = signals.task_prerun, signals.task_postrun

    def begin(task: Any, **_: object) -> None:
        request = _tasks[id(task.request)] = {"name": f"task {task.name}"}
        routes.begin(request, lambda request: request["name"])

    def finish(task: Any, **_: object) -> None:
        if request := _tasks.pop(id(task.request), None):
            routes.finish(request)

    task_prerun.connect(begin, weak=False)
    task_postrun.connect(finish, weak=False)
    return lambda: (task_prerun.disconnect(begin), task_postrun.disconnect(finish))


_count_asgi = partial(_replace, name="__call__", wrap=_asgi)
_count_wsgi = partial(_replace, name="__call__", wrap=_wsgi)
_HOOKS: tuple[tuple[str, str, Callable[[Any], Undo]], ...] = (
    ("starlette.applications", "Starlette", _count_asgi),
    ("litestar.app", "Litestar", _count_asgi),
    ("flask.app", "Flask", _count_wsgi),
    ("bottle", "Bottle", _count_wsgi),
    ("django.core.handlers.asgi", "ASGIHandler", _count_asgi),
    ("django.core.handlers.wsgi", "WSGIHandler", _count_wsgi),
    ("django.core.handlers.base", "BaseHandler", partial(_replace, name="resolve_request", wrap=_django_view)),
    ("celery.app.trace", "build_tracer", _celery),
)
