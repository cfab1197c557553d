"""Quantisation of a model in plain PyTorch: values are rounded and kept as floats."""

import copy
import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from oracle import f64

E4M3 = torch.float8_e4m3fn


def _largest(dtype: torch.dtype) -> float:
    return 448.0 if dtype == E4M3 else 127.0


def narrowed(x: Tensor, scale: Tensor, dtype: torch.dtype = E4M3) -> Tensor:
    scaled = x.double() / scale.double()
    return (scaled.clamp(-448, 448) if dtype == E4M3 else scaled.round().clamp(-128, 127)).to(dtype)


def rounded(x: Tensor, rows: int, columns: int | None, dtype=E4M3, scale_dtype=torch.float32):
    """With a scale for each block of `rows` x `columns`, where None is a whole row."""
    matrix, columns = x.reshape(-1, x.shape[-1]), columns or x.shape[-1]
    amax = functional.max_pool2d(matrix.abs().double()[None], (rows, columns), ceil_mode=True)[0]
    scales = (amax / _largest(dtype)).to(scale_dtype).double()
    scales = scales.repeat_interleave(rows, 0).repeat_interleave(columns, 1)
    scales = scales[: len(matrix), : x.shape[-1]]
    return (narrowed(matrix, scales, dtype).double() * scales).to(x.dtype).view(x.shape)


def rounded_to_codes(x: Tensor, bits: int, columns: int | None, dtype: torch.dtype) -> Tensor:
    """Symmetrically, with a scale in `dtype` for each group of `columns`, or each row."""
    groups, most = x.double().unflatten(-1, (-1, columns or x.shape[-1])), 2 ** (bits - 1)
    scales = (groups.abs().amax(-1, keepdim=True) / (most - 0.5)).to(dtype).double()
    codes = (groups / scales).round().clamp(-most, most - 1)
    return (codes * scales).flatten(-2).to(dtype).to(x.dtype)


def round_inputs(linear: nn.Module, function) -> None:
    linear.register_forward_pre_hook(lambda _, arguments: function(arguments[0]))


def simulated(model: nn.Module, format: str, dtype: torch.dtype = torch.float64) -> nn.Module:
    """A copy in `dtype`, which computes what `evt.patch(model, quantize=format)` should."""
    is_block, model_dtype = format == "fp8-block", model.dtype
    model, is_packed = copy.deepcopy(model).to(dtype), format.startswith("int")
    widths = [x.shape[-1] for name, x in model.named_parameters() if "proj" in name and x.ndim > 1]
    group = math.gcd(128, *widths)

    def weights(x):
        if format == "int8":
            return rounded_to_codes(x, 8, None, model_dtype)
        if format == "int4":
            return rounded_to_codes(x, 4, group, model_dtype)
        return rounded(x, 128, 128) if is_block else rounded(x, 1, None, scale_dtype=model_dtype)

    def inputs(x):
        return rounded(x, 1, 128 if is_block else None)

    def mixture(experts):
        halves = [[weights(half) for half in each.chunk(2)] for each in experts.gate_up_proj.data]
        downs = [weights(each) for each in experts.down_proj.data]

        def one(x, expert):
            gates, ups = (functional.linear(inputs(x), half) for half in halves[expert])
            return functional.linear(inputs(experts.act_fn(gates) * ups), downs[expert])

        experts.forward = lambda x, chosen, shares: torch.stack(
            [
                sum(one(row, expert) * share for expert, share in zip(*choices, strict=True))
                for row, *choices in zip(x, chosen, shares, strict=True)
            ]
        )

    for name, module in model.named_modules():
        if name.endswith(".experts") and is_packed:
            for weight in module.parameters():
                weight.data = weights(weight.data)
        elif name.endswith(".experts"):
            mixture(module)
        elif name.endswith(("_proj", "c_attn", "c_fc")):
            weight = module.weight.data if isinstance(module, nn.Linear) else module.weight.data.T
            weight.copy_(weights(weight))
            if not is_packed:
                round_inputs(module, inputs)
    return model


def assert_follows(found: Tensor, expected: Tensor, unquantised: Tensor, is_exact: bool) -> None:
    """Any other rounding changes some values of 8 bits, so only float32 on the CPU `is_exact`.

    Otherwise the error is of the size of quantisation's own, and a wrong scale's is far greater.
    """
    found, expected = f64(found), f64(expected)
    noise = (f64(unquantised) - expected).abs()
    assert 1e-3 < noise.median() < 0.2 * expected.std()
    if is_exact:
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)
    else:
        assert (found - expected).abs().median() < 1.5 * noise.median()
