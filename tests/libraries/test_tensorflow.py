"""Real TensorFlow on the CPU. It is too large for the test group, so these run only where it is installed."""

import importlib.util
import json

import pytest
from test_holders import diagnose

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("tensorflow"), reason="needs TensorFlow")


def test_sizes_and_meters_and_that_nothing_is_started(lab):
    source = """
        import json, tensorflow as tf
        from tensorflow.python.eager import context
        from stanch.probe.adapters import tensorflow as adapter
        from stanch.probe.heap import weight

        found = {"before": [adapter.device_meters(tf), adapter.inspectors(tf, [])]}
        tf.config.threading.set_inter_op_parallelism_threads(1)  # It raises once the runtime has started.
        tensor, variable = tf.ones([100, 250]), tf.Variable(tf.ones([1000], tf.float64))
        tensors, variables = adapter.inspectors(tf, [])
        assigned = variable.assign_add(variable)
        found["host"] = [tensors.size(tensor), tensors.size(variable.handle), variables.size(variable), variables.size(assigned)]

        adapter._HOST, adapter._METERED = "none", ("CPU",)  # The CPU stands in for a GPU.
        found["device"] = [weight.device_bytes(tensors.size(tensor)), tensors.describe(tensor), variables.describe(variable)]
        context.Context.get_memory_info = lambda _, name: {"CPU:0": {"current": 7, "peak": 9}}[name]
        found["meters"] = adapter.device_meters(tf)
        print(json.dumps(found))
    """
    result = lab.alone(source)
    assert json.loads(result.stdout or "null") == {
        "before": [{}, []],
        "host": [100_000, 0, 8000, 0],
        "device": [100_000, "float32[100, 250] on CPU:0", "float64[1000] on CPU:0"],
        "meters": {"device_live_bytes:tensorflow cpu:0": 7, "device_reserved_bytes:tensorflow cpu:0": 7},
    }, result.stderr


def test_a_list_of_tensors(lab):
    result = diagnose(lab, "import tensorflow as tf\nones = tf.ones([5000])", "state['items'].append(ones + 1)")
    assert (result.verdict, result.finding["holder"]) == ("leak", 'main() → state["items"][*]')
