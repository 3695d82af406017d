"""Has Python itself write each pair of a caller and a callee to the file `calls`, when it first makes that call."""

import inspect
import os
import sys
import threading
from types import FrameType

SEEN: set[tuple[str, ...]] = set()
CALLS = os.open("calls", os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def name(frame: FrameType | None) -> str:
    return f"{frame.f_code.co_name} {frame.f_code.co_filename.rpartition('/')[2]}" if frame else ""


def note(frame: FrameType, event: str, _argument: object) -> None:
    if event == "call" and (call := (name(frame.f_back), name(frame))) not in SEEN:
        SEEN.add(call)
        os.write(CALLS, ";".join(call).encode() + b"\n")
        # The call that makes a generator is not reported, only those that resume it.
        if frame.f_code.co_flags & inspect.CO_GENERATOR:
            os.write(CALLS, f"makes;{call[1]}\n".encode())


threading.setprofile(note)
sys.setprofile(note)
