"""The CPU back end in a forked child, and under Ctrl-C. A timeout only guards against a hang."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="it needs fork and POSIX signals")

_PRELUDE = """
import sys
sys.modules["torch"] = None
import evt, numpy as np, os, signal, threading
"""


def _run(script: str) -> None:
    done = subprocess.run(
        [sys.executable, "-c", _PRELUDE + script], capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr


def test_a_forked_child_can_call() -> None:
    _run("""
a = np.ones((512, 512), np.float16)
def is_right():
    return (evt.scaled_acc(a, a) == 512).all()
assert is_right()
child = os.fork()
if child == 0:
    signal.alarm(60)
    os._exit(0 if is_right() else 1)
assert os.waitpid(child, 0)[1] == 0
assert is_right()
""")


def test_ctrl_c_ends_a_call() -> None:
    _run("""
signal.signal(signal.SIGINT, signal.default_int_handler)
# Hours of work in little memory.
a = np.broadcast_to(np.ones((1, 1), np.float16), (16384, 1 << 18))
out = np.zeros((16384, 16384), np.float16)

def interrupt_once_begun():
    while not out[::1024, ::1024].any():
        threading.Event().wait(0.01)
    os.kill(os.getpid(), signal.SIGINT)

threading.Thread(target=interrupt_once_begun, daemon=True).start()
try:
    evt.scaled_acc(a, a, alpha=2.0**-18, out=out)
except KeyboardInterrupt:
    assert not out[::64, ::64].all(), "the call ran to its end"
else:
    raise AssertionError("the call was not interrupted")
assert (evt.scaled_acc(a[:4, :8], a[:4, :8]) == 8).all()
""")
