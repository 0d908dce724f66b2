"""A target for injections. It answers each line on its input, and at the end says whether any result was wrong."""

import sys
import threading

wrong, done = [], threading.Event()


def answer(line):
    print(sum(map(ord, line)), flush=True)


def serve():
    for line in sys.stdin:
        answer(line)
    done.set()


def compute():
    import numpy

    matrix = numpy.random.default_rng(0).random((120, 120))
    expected = numpy.sin(matrix @ matrix).tobytes()
    while not done.is_set():
        if numpy.sin(matrix @ matrix).tobytes() != expected or sum(n * 0.5 for n in range(200)) != 9950:
            wrong.append(1)


def numpy_threads():
    """No thread ever waits for anything but the GIL."""
    import select

    import numpy  # noqa: F401

    threads = [threading.Thread(target=compute) for _ in range(2)]
    [thread.start() for thread in threads]
    print("ready", flush=True)
    while not done.is_set():
        sum(range(20_000))
        if select.select([sys.stdin], [], [], 0)[0]:
            answer(line) if (line := sys.stdin.readline()) else done.set()
    [thread.join() for thread in threads]


def idle_loop():
    import asyncio

    async def main():
        reader = asyncio.StreamReader()
        await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
        print("ready", flush=True)
        while line := await reader.readline():
            answer(line.decode())

    asyncio.run(main())


def waiting_main():
    thread = threading.Thread(target=serve)
    thread.start()
    print("ready", flush=True)
    thread.join()


globals()[sys.argv[1]]()
print("wrong" if wrong else "right")
