import pytest

pytest.importorskip("pyarrow")


def test_allocation_windows_beside_native_threads(lab):
    """Arrow's threads take the GIL through the call that memray hooks, each time with a new thread state."""
    source = """
        import contextlib, threading, time, pyarrow
        from stanch.probe import UnavailableError, tools, window
        table = pyarrow.table({name: range(20_000) for name in "abcd"})
        def trace():
            for number in range(12):
                with contextlib.suppress(UnavailableError):
                    window.open(f"{number}.bin", False)
                time.sleep(0.01)
                window.close()
            print("traced")
        table.to_pandas()
        tracer = threading.Thread(target=trace)
        tracer.start()
        while tracer.is_alive():
            table.to_pandas()
        window.sweep()
        print(tools.in_use())
    """
    result = lab.alone(source)
    assert (result.status, result.stdout) == (0, "traced\nNone\n"), result.stderr
