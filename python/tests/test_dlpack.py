"""Arrays that are not PyTorch's."""

import subprocess
import sys
from typing import Any

import numpy as np
import pytest
import torch

import evt
from oracle import BF16, E4M3, assert_rounded, exact, f64, normal


class _Foreign:
    """A tensor that shows nothing but DLPack, as it was before version 1.0."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.__dlpack_device__ = tensor.__dlpack_device__
        self.__dlpack__ = lambda stream: tensor.__dlpack__(stream=stream)


def test_numpy_arrays_without_pytorch() -> None:
    script = """
import sys
sys.modules["torch"] = None
import evt, numpy as np
a = np.arange(12, dtype=np.float16).reshape(4, 3).T
d = evt.scaled_acc(a, a[:2], alpha=np.float32(2))
assert type(d) is np.ndarray and (d == 2 * a @ a[:2].T).all()
assert not hasattr(evt, "scaled_mm")
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_fp8_arrays_are_used_in_place(device: str) -> None:
    a, b, out = exact(device, E4M3, 9, 32), exact(device, E4M3, 16, 32), normal(device, BF16, 9, 16)
    target = _Foreign(out)
    assert evt.scaled_acc(_Foreign(a), _Foreign(b), out=target) is target
    assert_rounded(out, f64(a) @ f64(b).T)
    with pytest.raises(TypeError, match="`out`: expected an array"):
        evt.scaled_acc(_Foreign(a), _Foreign(b))


@pytest.mark.parametrize("consumer", ["legacy", "named", "pytorch"])
def test_a_call_waits_for_the_exporters_stream(gpu: str, consumer: str) -> None:
    class Busy:
        """Its library works on the stream `producer`."""

        def __init__(self, tensor: torch.Tensor) -> None:
            self.__dlpack_device__ = tensor.__dlpack_device__
            self.tensor = tensor

        def __dlpack__(self, stream: int) -> Any:
            with torch.cuda.stream(producer):
                return self.tensor.__dlpack__(stream=stream)

    producer, ours = torch.cuda.Stream(), torch.cuda.Stream()
    a, source = exact(gpu, BF16, 16, 32), exact(gpu, BF16, 16, 32)
    b, out = torch.zeros_like(source), normal(gpu, BF16, 16, 16)

    def call() -> None:
        if consumer == "pytorch":
            with torch.cuda.stream(ours):
                evt.scaled_acc(a, Busy(b), out=out)
        else:
            stream = ours.cuda_stream if consumer == "named" else None
            evt.scaled_acc(_Foreign(a), Busy(b), out=_Foreign(out), stream=stream)

    # Loading the kernel might wait for the producer, and hide a missing order.
    call()
    torch.cuda.synchronize()
    with torch.cuda.stream(producer):
        torch.cuda._sleep(200_000_000)
        b.copy_(source)
    call()
    torch.cuda.synchronize()
    assert_rounded(out, f64(a) @ f64(source).T)


@pytest.mark.parametrize(("stream", "asked"), [(None, 1), (0, 1), (2, 2), (np.int64(4096), 4096)])
def test_an_exporter_is_told_the_stream(stream: Any, asked: int) -> None:
    class OnGpu:
        def __dlpack_device__(self) -> tuple[int, int]:
            return 2, 0

        def __dlpack__(self, stream: Any) -> None:
            raise BufferError(f"stream {stream!r} was asked for")

    with pytest.raises(ValueError, match=f"stream {asked} was asked for"):
        evt.scaled_acc(OnGpu(), OnGpu(), stream=stream)
    # This would tell the exporter to order nothing.
    with pytest.raises(ValueError, match="`stream`: expected a CUDA stream's handle"):
        evt.scaled_acc(OnGpu(), OnGpu(), stream=-1)


def test_an_array_joins_tensors() -> None:
    a, bias = normal("cpu", BF16, 4, 8), np.arange(4, dtype=np.float32)
    assert_rounded(evt.lin_comb_per_col_bias(a, a, bias=bias), f64(a) @ f64(a).T + torch.arange(4))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"out": np.broadcast_to(np.float16(0), (4, 4))}, "`out`: expected an array to write"),
        ({"b": np.ones((4, 8), np.float16)[::-1]}, "`b`: expected no negative stride"),
        ({"stream": 7}, "`stream`"),
    ],
)
def test_errors_name_the_argument(change: Any, message: str) -> None:
    a = np.ones((4, 8), np.float16)
    with pytest.raises(ValueError, match=message):
        evt.scaled_acc(**{"a": a, "b": a, **change})
