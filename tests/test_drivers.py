"""The readers of drivers and cgroups, at their boundaries, against the documented formats."""

import sys
from types import SimpleNamespace

import pynvml
import pytest

from stanch.supervisor.system.drivers import Drivers, windows
from stanch.supervisor.system.drivers.drm import Drm
from stanch.supervisor.system.drivers.nvml import Nvml
from stanch.supervisor.system.limits import Limit


def test_drm_counts_each_client_once(tmp_path):
    amd = "pos:\t0\ndrm-driver:\tamdgpu\ndrm-client-id:\t7\ndrm-pdev:\t0000:03:00.0\ndrm-memory-vram:\t2048 KiB\ndrm-resident-vram:\t2 MiB\ndrm-memory-gtt:\t9 KiB\n"
    intel = "drm-driver:\ti915\ndrm-client-id:\t7\ndrm-pdev:\t0000:04:00.0\ndrm-resident-local0:\t512\ndrm-total-local0:\t3 MiB\n"
    for folder in ("fd", "fdinfo"):
        (tmp_path / "5" / folder).mkdir(parents=True)
    for number, text in enumerate([amd, amd, amd.replace("id:\t7", "id:\t8"), intel, "pos:\t0\n"]):
        (tmp_path / "5/fd" / str(number)).symlink_to("/dev/dri/renderD128")
        (tmp_path / "5/fdinfo" / str(number)).write_text(text)
    assert Drm(tmp_path).read(5) == {
        "device_process_bytes:amdgpu:0000:03:00.0": 4 << 20,
        "device_process_bytes:i915:0000:04:00.0": 512,
    }
    assert Drm(tmp_path).read(6) == {}


def read_nvml(monkeypatch, *gpus):
    """Each GPU is a dict of its answers. An answer that is missing is refused, and an `NVMLError` is raised."""

    def answer(found):
        if isinstance(found, Exception):
            raise found
        return found

    def query(key, refusal=pynvml.NVML_ERROR_NO_PERMISSION):
        return lambda device: answer(device.get(key, pynvml.NVMLError(refusal)))

    functions = {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetCount": lambda: len(gpus),
        "nvmlDeviceGetHandleByIndex": lambda index: answer(gpus[index]),
        "nvmlDeviceGetMaxMigDeviceCount": lambda gpu: len(gpu.get("instances", ())),
        "nvmlDeviceGetMigDeviceHandleByIndex": lambda gpu, slot: answer(gpu["instances"][slot]),
        "nvmlDeviceGetComputeRunningProcesses": query("compute"),
        "nvmlDeviceGetMPSComputeRunningProcesses": query("mps", pynvml.NVML_ERROR_NOT_SUPPORTED),
        "nvmlDeviceGetMemoryInfo": query("memory"),
    }
    for name, function in functions.items():
        monkeypatch.setattr(pynvml, name, function)
    return Nvml().read(5)


def gpu(used, pid=5, kind="compute"):
    return {
        "compute": [],
        kind: [SimpleNamespace(pid=pid, usedGpuMemory=used)],
        "memory": pynvml.c_nvmlMemory_t(free=7),
    }


def figures(name, used):
    return {f"device_process_bytes:{name}": used, f"device_free_bytes:{name}": 7}


@pytest.mark.parametrize(
    ("pid", "used", "known"), [(5, 1000, True), (5, None, False), (5, 0, False), (99999, 1000, False)]
)
def test_nvml_without_a_figure_for_this_process_is_unknown(monkeypatch, pid, used, known):
    assert read_nvml(monkeypatch, gpu(used, pid)) == (figures("nvidia:0", 1000) if known else {})


def test_nvml_keeps_the_devices_that_answer(monkeypatch):
    forbidden = pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)
    lost = gpu(1) | {"compute": pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)}
    found = read_nvml(monkeypatch, forbidden, lost, gpu(1000), gpu(2000) | {"memory": forbidden})
    assert found == figures("nvidia:2", 1000) | {"device_process_bytes:nvidia:3": 2000}


@pytest.mark.parametrize("whole", [{}, gpu(1000)], ids=["unprivileged", "privileged"])
def test_nvml_under_mig_reads_the_instances_and_not_their_sum(monkeypatch, whole):
    instances = [gpu(3000, pid=6), pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND), gpu(1000)]
    assert read_nvml(monkeypatch, whole | {"instances": instances}) == figures("nvidia:0 mig:2", 1000)


def test_nvml_finds_a_client_of_the_multi_process_service_once(monkeypatch):
    client = gpu(1000, kind="mps")
    assert read_nvml(monkeypatch, client, client | gpu(1000)) == figures("nvidia:0", 1000) | figures("nvidia:1", 1000)


def test_a_failing_driver_is_unknown(monkeypatch):
    monkeypatch.setattr(Nvml, "is_present", lambda _: True)
    monkeypatch.setitem(sys.modules, "pynvml", None)
    assert Drivers().read(0) == {}


def test_windows_counters_are_picked_by_process():
    adapter = "luid_0x00000000_0x0000D1B2_phys_0"
    instances = [(f"pid_12_{adapter}", 5), (f"pid_123_{adapter}", 7), ("_Total", 12)]
    assert windows.of_process(instances, 12) == {f"device_counter_bytes:{adapter}": 5}


def test_the_tightest_cgroup_is_the_limit(tmp_path):
    files = {
        "proc/5/cgroup": "0::/pod/app\n",
        "cgroup/pod/app/memory.max": "max\n",
        "cgroup/pod/memory.max": "1000000\n",
        "cgroup/pod/memory.current": "700000\n",
        "cgroup/pod/memory.stat": "anon 500000\ninactive_file 100000\n",
        "cgroup/pod/memory.events": "oom 3\noom_kill 2\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    limit = Limit(5, tmp_path / "proc", tmp_path / "cgroup")
    assert (limit.source, limit.bytes, limit.headroom_bytes(), limit.kills()) == ("cgroup", 1_000_000, 400_000, 2)
