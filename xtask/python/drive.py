"""Drives a job: prints the PID to profile, and then for each line of input does a slice of work and prints its seconds."""

import contextlib
import io
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

TESTS = """
import json, pytest

@pytest.fixture
def order(tmp_path_factory):
    return {"items": list(range(20))}

@pytest.mark.parametrize("number", range(150))
def test_round_trip(order, number):
    assert json.loads(json.dumps(order))["items"][number % 20] == number % 20
"""

Job = tuple[int, Callable[[], object]]


def get(path: str) -> bytes:
    with socket.socket(socket.AF_UNIX) as server:
        server.connect("store")
        server.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
        return server.makefile("rb").read().partition(b"\r\n\r\n")[2]


def flask() -> Job:
    options = ["--bind=unix:store", f"--pythonpath={Path(__file__).parent}", "--log-level=error"]
    subprocess.Popen(["setpriv", "--pdeathsig=TERM", "gunicorn", *options, "store:app"])
    while True:
        with contextlib.suppress(OSError):
            return int(get("/pid")), lambda: [get("/") for _ in range(200)]
        time.sleep(0.1)


def pytest() -> Job:
    from pytest import main  # type: ignore

    def run() -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            assert main(["-q", "-p", "no:cacheprovider", "--capture=sys", "test_orders.py"]) == 0

    Path("test_orders.py").write_text(TESTS)
    return os.getpid(), run


pid, work = {"flask": flask, "pytest": pytest}[sys.argv[1]]()
work()
print(pid, flush=True)
for _ in sys.stdin:
    start = time.perf_counter()
    work()
    print(time.perf_counter() - start, flush=True)
