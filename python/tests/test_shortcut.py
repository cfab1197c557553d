"""A call like an earlier one skips its Python, and must behave as if it had not."""

import threading

import pytest
import torch

import evt
import host_cost
from oracle import BF16, F32, assert_rounded, assert_same_bits, exact, f64


def matrices(device, count, dtype=BF16):
    return [exact(device, dtype, 16, 16) for _ in range(count)]


def test_every_function_repeats_its_launch(device, monkeypatch):
    calls = dict(host_cost.calls(device))
    first = {name: call() for name, call in calls.items()}
    monkeypatch.delattr(evt._launch, "submit")
    for name, call in calls.items():
        pair = [x if isinstance(x, tuple) else (x,) for x in (call(), first[name])]
        for again, before in zip(*pair, strict=True):
            assert again.data_ptr() != before.data_ptr() and again.stride() == before.stride()
            assert_same_bits(again, before)


def test_addresses_numbers_and_aliases_may_change(device):
    for alpha, beta in [(1.0, 1.0), (2, -1.5), (0.5, 3)]:
        a, b, c, d = matrices(device, 4)
        for left, source, out in [(b, c, c), (a, c, d), (b, d, d), (a, c, c.detach())]:
            expected, version = alpha * f64(left) @ f64(b).T + beta * f64(source), out._version
            assert evt.linear_combination(left, b, alpha=alpha, c=source, beta=beta, out=out) is out
            assert_rounded(out, expected)
            assert out._version > version


def test_a_misaligned_tensor_gets_its_own_plan(device):
    flat, b = exact(device, BF16, 300), exact(device, BF16, 16, 16)
    for start in (0, 1, 8, 3):
        a = flat[start : start + 256].view(16, 16)
        assert_rounded(evt.scaled_acc(a, b), f64(a) @ f64(b).T)


def test_what_was_allowed_once_is_still_checked(device):
    a, b, flat = *matrices(device, 2), exact(device, BF16, 512)
    for _ in range(2):
        evt.linear_combination(a, b, beta=0.0)
        evt.scaled_acc(flat[:256].view(16, 16), b, out=flat[256:].view(16, 16))
        evt.scaled_acc(a, b)
    with pytest.raises(ValueError, match="`beta`: expected `c` too"):
        evt.linear_combination(a, b, beta=1.0)
    with pytest.raises(ValueError, match="`out`"):
        evt.scaled_acc(flat[:256].view(16, 16), b, out=flat[128:384].view(16, 16))
    assert evt.scaled_acc(a.clone().requires_grad_(), b).requires_grad
    assert_same_bits(evt.scaled_acc(a._neg_view(), b), -evt.scaled_acc(a, b))
    a.untyped_storage().resize_(100)
    with pytest.raises(ValueError, match="freed or resized"):
        evt.scaled_acc(a, b)


def test_autocast_and_inference_mode_are_followed(device):
    a, b = matrices(device, 2, F32)
    for _ in range(3):
        assert evt.linear_combination(a, b).dtype == F32
        for dtype in (BF16, torch.float16):
            with torch.autocast(device, dtype):
                assert evt.linear_combination(a, b).dtype == dtype
        with torch.inference_mode():
            assert evt.linear_combination(a, b).is_inference()
        with torch.no_grad():
            assert not evt.linear_combination(a, b).is_inference()


def test_a_repeated_call_gives_its_workspace_back(gpu):
    a = exact(gpu, BF16, 512, 64)
    assert "a kernel afterwards" in evt.explain(evt.cross_entropy, a, a, targets=0)
    first, before = evt.cross_entropy(a, a, targets=0), torch.cuda.memory_allocated()
    for _ in range(3):
        assert_same_bits(evt.cross_entropy(a, a, targets=0)[0], first[0])
    assert torch.cuda.memory_allocated() == before


def test_threads_keep_their_own_launches(device):
    inputs, results = [matrices(device, 2) for _ in range(4)], {}

    def work(at):
        a, b = inputs[at]
        results[at] = [evt.scaled_acc(a[: 1 + step % 7], b, alpha=at + 1) for step in range(40)]

    threads = [threading.Thread(target=work, args=(at,)) for at in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    for at, (a, b) in enumerate(inputs):
        for step, found in enumerate(results[at]):
            assert_rounded(found, (at + 1) * f64(a[: 1 + step % 7]) @ f64(b).T)
