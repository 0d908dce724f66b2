"""Routes, views and tasks by name, and metrics, with the real libraries."""

import asyncio
import json
import sys
import time

import pytest

from stanch.model import meters
from stanch.probe import frameworks, routes

httpx = pytest.importorskip("httpx")


@pytest.fixture
def counted(monkeypatch):
    """Return a function that gives the counts since the last time, as if this process were a server."""
    monkeypatch.setattr(frameworks, "_is_server", True)
    monkeypatch.setattr(routes, "_done", {})

    def counted():
        values, prefix = frameworks.read(), meters.ROUTE_DONE_PREFIX
        routes._done.clear()
        return {name.removeprefix(prefix): count for name, count in values.items() if name.startswith(prefix)}

    yield counted
    frameworks.unhook()


def get_asgi(app, *paths, **options):
    async def get():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app, **options), base_url="http://test") as client:
            return [(await client.get(path)).status_code for path in paths]

    return asyncio.run(get())


def get_wsgi(app, *paths):
    with httpx.Client(transport=httpx.WSGITransport(app), base_url="http://test") as client:
        return [client.get(path).status_code for path in paths]


def test_routers_and_mounts_keep_their_prefixes_and_no_data(counted):
    import fastapi

    router, inner, outer, api = fastapi.APIRouter(), fastapi.FastAPI(), fastapi.FastAPI(), fastapi.FastAPI()
    router.get("/{id}")(lambda id: 0)
    for app in (inner, api):
        app.include_router(router, prefix="/users")
        app.include_router(router, prefix="/orders")
    outer.mount("/v1", inner)
    api.mount("/tenants/{id}", outer)
    holder = fastapi.APIRouter()
    holder.mount("/plain", fastapi.responses.PlainTextResponse("ok"))
    api.include_router(holder, prefix="/files")
    original = type(api).__mro__[1].__call__
    counted()
    paths = "/users/7", "/orders/7", "/tenants/secret/v1/orders/7", "/files/plain/secret", "/secret"
    assert get_asgi(api, *[f"/proxy{path}" for path in paths], root_path="/proxy") == [200, 200, 200, 200, 404]
    names = "GET /users/{id}", "GET /orders/{id}", "GET /tenants/{id}/v1/orders/{id}", "GET /files/plain/*", "(other)"
    assert counted() == dict.fromkeys(names, 1)
    frameworks.unhook()
    assert type(api).__mro__[1].__call__ is original


def test_a_program_that_is_no_server_is_left_alone(counted, monkeypatch):
    import flask

    monkeypatch.setattr(frameworks, "_is_server", False)
    original = flask.Flask.__call__
    assert (frameworks.read(), flask.Flask.__call__) == ({}, original)


def order(request, number):
    from django.http import HttpResponse

    return HttpResponse("ok")


urlpatterns = []


def test_django_views(counted):
    from django.conf import settings
    from django.core.asgi import get_asgi_application
    from django.core.wsgi import get_wsgi_application
    from django.urls import include, path

    settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], LOGGING_CONFIG=None)
    urlpatterns.append(path("shop/", include([path("orders/<int:number>", order)])))
    for get, app in (get_wsgi, get_wsgi_application()), (get_asgi, get_asgi_application()):
        counted()
        assert get(app, "/shop/orders/7", "/secret") == [200, 404]
        assert counted() == {f"GET /shop/orders/<int:number> ({__name__}.order)": 1, "(other)": 1}


CELERY = """
    import celery, time
    app, kept = celery.Celery("jobs", broker="filesystem://"), []
    app.conf.broker_transport_options = dict(data_folder_in="queue", data_folder_out="queue", polling_interval=0.05)
    app.conf.worker_prefetch_multiplier = 0
    @app.task
    def remember(): kept.append(bytearray(40_000)); time.sleep(0.03)
    @app.task
    def forget(): bytearray(40_000); time.sleep(0.03)
    @app.task
    def finish(): open("finished", "w").close()
    if __name__ == "__main__":
        import random
        for name in random.Random(0).choices(["remember", "forget"], k=60):
            [app.send_task(f"jobs.{name}") for _ in range(5)]
        app.send_task("jobs.finish")
"""


def test_the_celery_task_is_named(lab):
    (lab.folder / "queue").mkdir()
    assert lab.finish(lab.start([sys.executable, lab.write(CELERY, "jobs.py")])).status == 0
    options = "--concurrency=1", "--without-mingle", "--without-gossip", "--without-heartbeat"
    worker = lab.start_stanch("run", "-m", "celery", "-A", "jobs", "worker", *options)
    while not (lab.folder / "finished").exists():
        assert worker.poll() is None
        time.sleep(0.1)
    worker.terminate()
    finding = lab.finish(worker).finding
    assert (finding["holder"], finding["route"]) == ("jobs.kept[*]", "task jobs.remember")


METRICS = """
    import json, os, time, prometheus_client, stanch
    from prometheus_client import multiprocess, parser
    if __name__ == "__main__":
        with stanch.contain(dict, budget="1GB") as first, stanch.contain(dict, budget="2GB") as second, stanch.watch() as watch:
            for source in first, second, watch: stanch.export_metrics(source)
            second.get(1)
            registry = prometheus_client.REGISTRY
            if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
                multiprocess.MultiProcessCollector(registry := prometheus_client.CollectorRegistry())
            while not all(words in (text := prometheus_client.generate_latest(registry).decode()) for words in ('stanch_verdict{', 'load_seconds{model="model-2"')):
                time.sleep(0.1)
        families = [family for family in parser.text_string_to_metric_families(text) if "stanch" in family.name]
        print(json.dumps([[f.name, {s.labels.get("model"): s.value for s in f.samples}] for f in families]))
"""


@pytest.mark.parametrize("is_multiprocess", [False, True])
def test_two_models_and_a_watch_give_valid_metrics(lab, is_multiprocess):
    result = lab.alone(METRICS, env={"PROMETHEUS_MULTIPROC_DIR": str(lab.folder)} if is_multiprocess else {})
    assert result.status == 0, result.stderr
    families = json.loads(result.stdout)
    assert len(families) == len(dict(families))
    assert dict(families)["stanch_contain_budget_bytes"] == {"model": 1e9, "model-2": 2e9}
    assert dict(families)["stanch_contain_calls"] == {"model": 0, "model-2": 1}


def test_the_middleware_starts_a_python_where_the_executable_is_the_servers(lab):
    source = """
        import stanch, sys
        sys.executable = "/usr/bin/uwsgi"
        print(stanch.WSGIMiddleware(None).diagnosis.processes <= 1)
    """
    result = lab.alone(source)
    assert (result.stdout, result.stderr) == ("True\n", "")


def test_bottle_and_litestar(counted):
    import bottle
    import litestar

    @litestar.get("/orders/{number:int}")
    async def show() -> str:
        return "ok"

    app = bottle.Bottle()
    app.route("/orders/<number>")(lambda number: "ok")
    counted()
    assert get_wsgi(app, "/orders/7") + get_asgi(litestar.Litestar([show], logging_config=None), "/orders/7") == [
        200,
        200,
    ]
    assert counted() == {"GET /orders/<number>": 1, "GET /orders/{number}": 1}
