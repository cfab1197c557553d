"""`evt.nn.Mixture`, against a loop over tokens in float64."""

import copy
import io
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional

import evt
from oracle import BF16, E4M3, F32, assert_same_bits, exact, f64, normal

HIDDEN, INNER, EXPERTS, TOP = 128, 256, 6, 2


def _weights(device):
    """The router's logits are exact, so that no rounding changes a choice."""
    gate_up = normal(device, BF16, EXPERTS, 2 * INNER, HIDDEN) / 4
    return (
        exact(device, BF16, EXPERTS, HIDDEN),
        gate_up,
        normal(device, BF16, EXPERTS, HIDDEN, INNER),
    )


def _formula(x, router, gate_up, down, over_all=False):
    x, router, gate_up, down = map(f64, (x.flatten(0, -2), router, gate_up, down))
    logits = x @ router.T
    best, chosen = (each[:, :TOP] for each in logits.sort(descending=True, stable=True))
    shares = (best - (logits if over_all else best).logsumexp(1, True)).exp()
    gates, ups = torch.einsum("th,eih->tei", x, gate_up).chunk(2, -1)
    every = torch.einsum("tei,ehi->teh", functional.silu(gates) * ups, down)
    return (every.take_along_dim(chosen[..., None], 1) * shares[..., None]).sum(1)


def _assert_near(found, expected, share):
    atol = share * expected.abs().max().item()
    torch.testing.assert_close(f64(found).flatten(0, -2), expected, rtol=0, atol=atol)


@pytest.mark.parametrize(("shape", "over_all"), [((1,), False), ((3, 50), True)])
def test_floats(shape, over_all, device: str) -> None:
    weights, x = _weights(device), exact(device, BF16, *shape, HIDDEN)
    layer, residual = evt.nn.Mixture(*weights, TOP, over_all=over_all), 20 * torch.randn_like(x)
    found = layer(x, residual)
    _assert_near(found, _formula(x, *weights, over_all) + f64(residual).flatten(0, -2), 0.01)
    assert found.shape == x.shape and layer(x[:0]).shape == x[:0].shape
    assert_same_bits(torch.compile(layer, backend="eager", fullgraph=True)(x, residual), found)


def _quantised(format, router, *experts):
    """The layer, and the floats that its experts stand for."""
    if format == "int4":
        packed = [evt.PackedWeight.from_float(each) for each in experts]
        return evt.nn.Mixture(router, *packed, TOP), [each.dequantize(BF16) for each in packed]
    rows, cols = (128, 128) if format == "blocks" else (1, None)
    narrow, scales, floats = [], [], []
    for weight in experts:
        count, n, k = weight.shape
        scales.append(torch.rand(count, n // rows, k // (cols or k), device=weight.device) + 0.5)
        narrow.append(weight.to(E4M3))
        each = scales[-1].repeat_interleave(rows, 1).repeat_interleave(cols or k, 2)
        floats.append(narrow[-1].float() * each)
    return evt.nn.Mixture(
        router, *narrow, TOP, gate_up_scale=scales[0], down_scale=scales[1]
    ), floats


@pytest.mark.parametrize("format", ["rows", "blocks", "int4"])
def test_quantised_experts_survive_copies_casts_and_files(format, device: str) -> None:
    weights, x, file = _weights(device), exact(device, BF16, 21, HIDDEN), io.BytesIO()
    (layer, floats), (other, _) = (
        _quantised(format, *weights),
        _quantised(format, *_weights(device)),
    )
    found = layer(x)
    _assert_near(found, _formula(x, weights[0], *floats), 0.01 if format == "int4" else 0.06)
    torch.save(layer.state_dict(), file)
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    for each in (other, copy.deepcopy(layer), layer.float().cpu().to(device, BF16)):
        assert_same_bits(each(x), found)
    with pytest.raises(RuntimeError, match="upgrade evt"):
        other.load_state_dict(layer.state_dict() | {"format": torch.tensor(2)})


def test_ranks_may_divide_the_experts_or_their_width(device: str) -> None:
    (router, gate_up, down), x = _weights(device), exact(device, BF16, 9, HIDDEN)
    by_expert = [
        evt.nn.Mixture(router, gate_up[at : at + 3], down[at : at + 3], TOP, first_expert=at)
        for at in (0, 3)
    ]
    halves = zip(gate_up.unflatten(1, (2, -1)).chunk(2, 2), down.chunk(2, 2), strict=True)
    by_width = [evt.nn.Mixture(router, up.flatten(1, 2), out, TOP) for up, out in halves]
    for ranks in (by_expert, by_width):
        _assert_near(sum(f64(rank(x)) for rank in ranks), _formula(x, router, gate_up, down), 0.01)


def test_refusals_name_their_cause() -> None:
    (router, gate_up, down), make = _weights("cpu"), evt.nn.Mixture
    layer = make(router, gate_up, down, TOP)
    for call, cause in [
        (lambda: make(router, gate_up, down.mT, TOP), "`down`"),
        (lambda: make(router, gate_up, down, 7), "`top`"),
        (lambda: make(router, gate_up, down, TOP, first_expert=1), "`first_expert`"),
        (lambda: make(router, gate_up.to(E4M3), down, TOP), "`gate_up_scale`"),
        (lambda: make(router, gate_up, down, TOP, activation="soft"), "soft"),
        (lambda: layer(normal("cpu", BF16, 2, 64)), "128"),
        (lambda: layer(normal("cpu", BF16, 2, 128), normal("cpu", F32, 2, 128)), "`residual`"),
    ]:
        with pytest.raises((TypeError, ValueError), match=cause):
            call()


def test_a_state_dict_of_format_1_loads(device: str) -> None:
    """It holds a weight as the kernels read it, so that layout may change only with the format."""
    state = load_file(Path(__file__).parent / "stored/mixture-1.safetensors", device)
    x, *floats = (state.pop(f"floats.{name}") for name in ("x", "gate_up", "down"))
    bits = zip(floats, (4, 8), strict=True)
    empty = [evt.PackedWeight.from_float(0 * w, bits=each, group_size=32) for w, each in bits]
    layer = evt.nn.Mixture(torch.zeros_like(state["router"]), *empty, TOP)
    layer.load_state_dict(state)
    _assert_near(layer(x), _formula(x, state["router"], *floats), 0.02)
