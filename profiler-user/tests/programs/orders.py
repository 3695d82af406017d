"""Python programs whose answer is known. The first argument names the scenario."""

from __future__ import annotations

import asyncio
import ctypes
import multiprocessing
import os
import queue
import subprocess
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import AbstractContextManager


def ready() -> None:
    print("ready", flush=True)


def start(target: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=target, args=arguments, daemon=True).start()


def spin(ms: float) -> None:
    end = time.thread_time() + ms / 1000
    while time.thread_time() < end:
        for _ in range(5000):
            pass


class Cart:
    def total(self) -> None:
        spin(300)


def größe() -> None:
    spin(100)


def sort_key(item: int) -> int:
    spin(50)
    return item


def prices() -> Iterator[int]:
    for price in range(2):
        spin(50)
        yield price


async def quote() -> None:
    await asyncio.sleep(0)
    spin(100)


async def checkout() -> None:
    await quote()


def compare(_one: int, _other: int) -> int:
    spin(100)
    return 0


def compress() -> None:
    data, end = os.urandom(1 << 18), time.thread_time() + 0.1
    while time.thread_time() < end:
        zlib.compress(data)


def kinds() -> None:
    Cart().total()
    größe()
    sorted(range(2), key=sort_key)
    sum(prices())
    asyncio.run(checkout())
    comparison = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(compare)
    ctypes.CDLL(None).qsort((ctypes.c_int * 2)(), 2, 4, comparison)
    compress()


def recurse(depth: int) -> None:
    if depth > 1:
        recurse(depth - 1)
    else:
        spin(300)


def deep() -> None:
    sys.setrecursionlimit(5000)
    recurse(int(sys.argv[2]))


def lines() -> None:
    """Its table of lines is longer than a page, and the hot lines come last."""
    body = "".join(f"    x = {number}\n" for number in range(3000))
    source = f"def long():\n{body}    spin(300)\n\n\n    spin(100)\n"
    with open("long.py", "w") as file:
        file.write(source)
    exec(compile(source + "long()", os.path.abspath("long.py"), "exec"), {"spin": spin})  # noqa: S102


def generated() -> None:
    """Each function is freed before the next is made, which then gets its address."""
    spin(100)  # The first milliseconds of an interpreter can lack their frames.
    for number in range(10, 50):
        scope = {"spin": spin}
        exec(f"def made_{number}(): spin(10)\nmade_{number}()", scope)  # noqa: S102
        scope.clear()


def leaf() -> int:
    return 1


def source() -> Iterator[int]:
    yield leaf()
    yield leaf()


def relay() -> Iterator[int]:
    yield from source()


def fail() -> None:
    raise KeyError(leaf())


class Item:
    def __init__(self) -> None:
        self.price = 1


def churn() -> None:
    """Does next to nothing but link and unlink frames."""
    end = time.monotonic() + 1
    while time.monotonic() < end:
        sum(relay())
        for _ in relay():
            Item()
        try:
            fail()
        except KeyError:
            pass


def brief() -> None:
    spin(30)


def forks() -> None:
    for _ in range(10):
        if os.fork() == 0:
            brief()
            os._exit(0)
        os.wait()


def greenlets() -> None:
    import greenlet  # type: ignore

    def serve() -> None:
        for _ in range(3):
            spin(100)
            main.switch()

    def begin(item: int) -> int:
        other.switch()
        return item

    main, other = greenlet.getcurrent(), greenlet.greenlet(serve)
    # The frames that it begins under are gone when it goes on.
    sorted([0], key=begin)
    for _ in range(2):
        other.switch()


def crunch() -> None:
    """Keeps the GIL for the whole of one call."""
    ctypes.PyDLL(None).usleep(300_000)


def hog() -> None:
    while True:
        time.sleep(0.05)
        crunch()


def fetch_order() -> None:
    time.sleep(0.02)


def long_holds() -> None:
    start(hog)
    ready()
    while True:
        fetch_order()


def refresh_cache() -> None:
    while True:
        spin(1000)


def busy_holder() -> None:
    start(refresh_cache)
    ready()
    while True:
        fetch_order()


def two_hogs() -> None:
    start(refresh_cache)
    ready()
    refresh_cache()


def transfer(first: threading.Lock, second: threading.Lock) -> None:
    with first:
        time.sleep(0.1)
        with second:
            pass


def deadlock() -> None:
    locks = threading.Lock(), threading.Lock()
    start(transfer, *reversed(locks))
    threading.Timer(0.5, ready).start()
    transfer(*locks)


def consume(jobs: queue.Queue[int]) -> None:
    while True:
        jobs.get()


def crowd() -> None:
    threading.stack_size(1 << 18)
    jobs: queue.Queue[int] = queue.Queue()
    for _ in range(2000):
        start(consume, jobs)
    time.sleep(0.5)
    ready()
    threading.Event().wait()


def borrow(connections: queue.Queue[int]) -> int:
    return connections.get()


def query(connections: queue.Queue[int]) -> None:
    while True:
        connection = borrow(connections)
        time.sleep(0.02)
        connections.put(connection)
        time.sleep(0.001)


def append_to_log(lock: AbstractContextManager[object]) -> None:
    while True:
        with lock:
            time.sleep(0.02)
        time.sleep(0.001)


def produce(jobs: multiprocessing.Queue[int]) -> None:
    while True:
        jobs.put(0)


def convert() -> None:
    while True:
        subprocess.run(["sleep", "0.1"], check=True)


def bottlenecks() -> None:
    """None of these waits is for work."""
    lock, connections = multiprocessing.Lock(), queue.Queue[int]()
    connections.put(0)
    for _ in range(3):
        start(query, connections)
        start(append_to_log, lock)
    start(produce, multiprocessing.Queue(1))
    start(convert)
    ThreadPoolExecutor(1).map(time.sleep, [0.1] * 1000)
    ready()
    threading.Event().wait()


def namesakes() -> None:
    """One name in two files; and in each, two functions that differ only in their lines."""
    for folder in ["shop", "blog"]:
        for gap in [0, 10] * 5:
            scope = {"spin": spin}
            source = "def index():\n" + "\n" * gap + "    spin(20)\nindex()"
            exec(compile(source, f"/apps/{folder}/views.py", "exec"), scope)  # noqa: S102
            scope.clear()


def call_bank() -> None:
    time.sleep(0.05)


def pools() -> None:
    """One thread's waits hurt. All the others wait for work."""
    processes, threads = ProcessPoolExecutor(3), ThreadPoolExecutor(4)
    list(processes.map(abs, range(3)))
    list(threads.map(time.sleep, [0.01] * 4))
    jobs: queue.Queue[int] = queue.Queue()
    for _ in range(3):
        start(consume, jobs)
    start(asyncio.run, asyncio.sleep(1000))
    for _ in range(1000):
        threads.submit(call_bank).add_done_callback(lambda _: jobs.put(0))
    ready()
    threading.Event().wait()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
