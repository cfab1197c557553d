"""Tensors in the states that training code leaves them in: freed, on meta, or under autocast."""

from typing import Any

import pytest
import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

import evt
from oracle import BF16, E4M3, F32, assert_rounded, assert_same_bits, exact, f64, normal, scales


def _arguments(function: str, device: str) -> dict[str, Tensor]:
    dtype = E4M3 if function == "scaled_mm" else BF16
    given = {"a": exact(device, dtype, 16, 16), "b": exact(device, dtype, 16, 16).T}
    given["bias"] = scales(device, 16)
    if function == "grouped_mm":
        return {**given, "b": given["b"][None], "offs": torch.tensor([16], device=device)}
    if function == "scaled_mm":
        given |= {"scale_a": scales(device, 16, 1), "scale_b": scales(device, 1, 16)}
    return {**given, "out": normal(device, BF16, 16, 16)}


FUNCTIONS = ["lin_comb_per_col_bias", "scaled_mm", "grouped_mm"]


def _in_short_storage(tensor: Tensor, is_freed: bool) -> Tensor:
    """Such a view as FSDP makes of its flat parameter, in storage that then shrinks."""
    flat = tensor.new_empty(4096 + tensor.numel())
    view = flat.as_strided(tensor.shape, tensor.stride(), 4096)
    flat.untyped_storage().resize_(0 if is_freed else flat.nbytes - 1)
    return view


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("is_freed", [True, False])
@pytest.mark.parametrize("autocast", [False, True])
def test_short_storage_is_refused(
    device: str, function: str, is_freed: bool, autocast: bool
) -> None:
    given = _arguments(function, device)
    for name, tensor in given.items():
        changed = {**given, name: _in_short_storage(tensor, is_freed)}
        with (
            torch.autocast(device, torch.float16, autocast),
            pytest.raises(ValueError, match=f"`{name}`: expected storage that holds"),
        ):
            getattr(evt, function)(**changed)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_mix_of_devices_is_refused(device: str, function: str) -> None:
    for usual, odd in {(device, "meta"), ("meta", device), (device, "cpu")} - {("cpu", "cpu")}:
        given, others = _arguments(function, usual), _arguments(function, odd)
        for name in given.keys() - {"a"}:
            with pytest.raises(ValueError, match=f"`{name}`: expected an array on {usual}"):
                getattr(evt, function)(**{**given, name: others[name]})


def test_a_recorded_graph_checks_its_tensors(device: str) -> None:
    a = exact(device, BF16, 16, 16)
    graph = make_fx(lambda a, b: evt.scaled_acc(a, b))(a, a.clone())
    for b, message in ((a.to("meta"), "an array on"), (_in_short_storage(a, True), "storage")):
        with pytest.raises(ValueError, match=f"`b`: expected {message}"):
            graph(a, b)


@pytest.mark.parametrize("low", [BF16, torch.float16])
@pytest.mark.parametrize("compiled", [False, True])
def test_autocast_casts_the_product(device: str, low: torch.dtype, compiled: bool) -> None:
    def both(a: Tensor, b: Tensor) -> Any:
        with torch.autocast(device, low):
            return evt.grouped_mm(a, b, offs), evt.linear_combination(a.detach(), b[0].detach().T)

    a = exact(device, F32, 8, 16).requires_grad_()
    b = exact(device, BF16, 1, 16, 24).requires_grad_()
    offs = torch.tensor([8], dtype=torch.int32, device=device)
    results = (torch.compile(both, fullgraph=True, backend="aot_eager") if compiled else both)(a, b)
    for result in results:
        assert result.dtype == low
        assert_rounded(result, f64(a) @ f64(b[0]))
    results[0].sum().backward()
    assert (a.grad.dtype, b.grad.dtype) == (F32, BF16)
    assert_rounded(a.grad, f64(b[0]).sum(1).expand(8, 16))
    assert_rounded(b.grad, f64(a).sum(0)[None, :, None].expand(1, 16, 24))


def test_what_autocast_leaves_alone(device: str) -> None:
    wide, x, x8 = (exact(device, dtype, 16, 16) for dtype in (F32, BF16, E4M3))
    one = torch.ones((), device=device)
    for call in (
        lambda: evt.linear_combination(wide, wide, out=torch.empty_like(wide)),
        lambda: evt.scaled_mm(x8, x8, one, one, out_dtype=F32),
        lambda: evt.rowwise_scaled(x8, x8),
        # These two have no kernel for float16.
        lambda: evt.gated_act(x, x, activation="silu"),
        lambda: evt.grouped_mm(x[None], x[None], bias=wide[0]),
    ):
        with torch.autocast(device, torch.float16):
            found = call()
        assert_same_bits(found, call())
