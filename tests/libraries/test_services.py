"""Real servers on loopback, under a bounded load."""

import random
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import stanch

httpx = pytest.importorskip("httpx")

FASTAPI = """
    import fastapi, prometheus_client, spacy, stanch
    from fastapi.responses import PlainTextResponse, StreamingResponse
    nlp, api = spacy.blank("xx"), fastapi.FastAPI()
    @api.post("/tokens/{user}")
    def tokens(user: str, text: str = fastapi.Body()): return len(nlp(text))
    @api.post("/upper/{user}")
    def upper(user: str, text: str = fastapi.Body()): return text.upper()
    @api.post("/sorted/{user}")
    async def ordered(user: str, text: str = fastapi.Body()): return sorted(text.split())
    @api.post("/stream/{user}")
    def stream(user: str): return StreamingResponse(iter(["a", "b"]))
    @api.post("/health/{user}")
    async def health(user: str): return "ok"
    @api.websocket("/echo")
    async def echo(socket: fastapi.WebSocket):
        await socket.accept(); await socket.send_text(await socket.receive_text())
    @api.get("/metrics", response_class=PlainTextResponse)
    def metrics(): return prometheus_client.generate_latest()
    app = stanch.ASGIMiddleware(api)
    stanch.export_metrics(app)
"""


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


def load(listener, routes, is_done, seconds=90):
    deadline = time.monotonic() + seconds

    def send(seed):
        rng, texts = random.Random(seed), stanch.inputs.texts(60, seed=seed)
        with httpx.Client(
            base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=60, trust_env=False
        ) as client:
            while time.monotonic() < deadline and not is_done(client):
                client.post(f"/{rng.choice(routes)}/user-{rng.random()}", json=next(texts)).raise_for_status()
                time.sleep(0.005)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(send, range(4)))
    assert time.monotonic() < deadline


def test_fastapi_names_the_route_and_the_holder(lab, listener):
    from websockets.sync.client import connect

    lab.write(FASTAPI, "serve.py")
    command = [sys.executable, "-m", "uvicorn", "serve:app", "--fd", str(listener.fileno()), "--log-level", "warning"]
    server = lab.start(command, pass_fds=[listener.fileno()])
    with connect(f"ws://127.0.0.1:{listener.getsockname()[1]}/echo", open_timeout=60, proxy=None) as websocket:
        websocket.send("hello")
        assert websocket.recv() == "hello"
    found = []

    def is_done(client):
        if random.random() < 0.01:
            found.extend(
                line for line in client.get("/metrics").text.splitlines() if "vocab" in line and "POST" in line
            )
        return found

    load(listener, ["tokens", "upper", "sorted", "stream", "health"], is_done)
    assert 'route="POST /tokens/{user}"' in found[0]
    assert lab.stanch("attach", str(server.pid)).finding["holder"].startswith("serve.nlp.vocab")
    assert b"user-0" not in (lab.folder / "recording.db").read_bytes()


def test_flask_in_gunicorn_workers(lab, listener):
    source = """
        import flask, stanch
        api, seen = flask.Flask(__name__), []
        @api.post("/remember/<user>")
        def remember(user): seen.append(bytearray(30_000)); return "ok"
        @api.post("/forget/<user>")
        def forget(user): return flask.Response(iter(["a", "b"]))
        app = stanch.WSGIMiddleware(api)
    """
    lab.write(source, "serve.py")
    gunicorn = "-m", "gunicorn", "-w", "2", "-b", f"fd://{listener.fileno()}", "--log-level", "warning", "serve:app"
    server = lab.start_stanch("run", *gunicorn, pass_fds=[listener.fileno()])
    sent = []
    load(listener, ["remember", "forget"], lambda _: sent.append(0) or len(sent) > 3000)
    server.terminate()
    finding = lab.finish(server).finding
    assert (finding["holder"], finding["route"], len(finding["pids"])) == ("serve.seen[*]", "POST /remember/<user>", 2)


def test_torchrun_with_two_gloo_ranks(lab):
    source = """
        import os, time, support, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        for n in range(3000):
            dist.all_reduce(torch.ones(10))
            time.sleep(0.003)
            if dist.get_rank() == 1:
                support.kept.append(torch.ones(5000))
        dist.get_rank() and print(os.getpid())
        dist.destroy_process_group()
    """
    program = lab.write(source)
    settings = {"GLOO_SOCKET_IFNAME": "lo", "TORCH_FR_BUFFER_SIZE": "0"}  # Its flight recorder fills in every rank.
    addresses = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
    result = lab.stanch("run", "torchrun", "--nproc-per-node=2", *addresses, program, env=settings)
    assert (result.finding["holder"], result.finding["pids"]) == ("support.kept[*]", [int(result.stdout)])


def test_the_magic_in_a_real_kernel(tmp_path):
    from jupyter_client.manager import KernelManager

    manager = KernelManager(transport="ipc", ip=str(tmp_path / "k"))
    manager.start_kernel(cwd=tmp_path)
    client = manager.client()
    client.start_channels()
    shown = []
    try:
        client.wait_for_ready(60)
        for cell in [
            "%load_ext stanch\nimport time\nkept = []",
            "class Big:\n    def __init__(self): self.data = bytearray(50_000_000)\nBig()",
            "def fail():\n    batch = bytearray(70_000_000)\n    1 / 0\nfail()",
            "%%stanch --repeat 4\nkept.append(bytearray(5000)); time.sleep(0.002)",
        ]:
            client.execute_interactive(
                cell, timeout=60, output_hook=lambda message: shown.append(message["content"].get("data", {}))
            )
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    report = [data for data in shown if "text/html" in data][-1]
    assert "LEAK" in report["text/html"]
    for words in (
        "__main__.kept[*]",
        "50 MB is held by IPython's output history",
        "70 MB is held by the last traceback",
    ):
        assert words in " ".join(report["text/plain"].split())
