"""A real local Ray, in a network namespace with loopback alone: it would otherwise probe cloud metadata addresses."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

pytest.importorskip("ray")

ISOLATED = ["unshare", "--net", "--map-root-user", "sh", "-ec", 'ip link set lo up; exec "$@"', "sh"]
START = """
    import os, time, ray, stanch
    ray.init(
        num_cpus=2, resources={"TPU": 0}, num_gpus=0, include_dashboard=False, object_store_memory=100 << 20,
        _node_ip_address="127.0.0.1", log_to_driver=False, runtime_env=%s,
    )
"""


def run_isolated(lab, source):
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], check=False).returncode:
        pytest.skip("needs a network namespace, and iproute2")
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("cluster_name: test\n")
        env = {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "STANCH_RECORDINGS": str(lab.folder / "nodes"),
        }
        return lab.finish(lab.start([*ISOLATED, sys.executable, lab.write(source)], env=env))


def test_the_worker_that_grows_is_named(lab):
    source = START % '{"worker_process_setup_hook": "stanch.record_ray_worker"}'
    source += """
    @ray.remote
    class Actor:
        kept = []
        def work(self, size):
            for _ in range(50):
                self.kept += [bytearray(size)] * bool(size); time.sleep(0.002)
            return os.getpid()
    steady, leaky = Actor.remote(), Actor.remote()
    for _ in range(90):
        pids = ray.get([steady.work.remote(0), leaky.work.remote(20_000)])
    print(pids[1])
    ray.shutdown()
    """
    result = run_isolated(lab, source)
    finding = lab.stanch("report", *map(str, lab.folder.glob("nodes/*.db"))).finding
    assert finding["pids"] == [int(result.stdout.split()[0])], result.stderr
    assert finding["holder"].endswith(".kept[*]")


def test_contain_inside_a_serve_replica(lab):
    source = START % "{}"
    source += """
    from ray import serve
    def factory():
        kept = []
        return lambda n: kept.append(b"x" * 300_000) or n
    @serve.deployment
    class Replica:
        def __init__(self): self.model = stanch.contain(factory, budget="120MB")
        async def __call__(self, n): return await self.model.aio(n), self.model.stats.handovers
    serve.start(proxy_location="Disabled")
    handle = serve.run(Replica.bind())
    answers = [handle.remote(n).result() for n in range(700)]
    print([n for n, _ in answers] == list(range(700)), answers[-1][1] >= 2)
    serve.shutdown()
    """
    result = run_isolated(lab, source)
    assert result.stdout.startswith("True True\n"), result.stderr
