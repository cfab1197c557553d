"""`scaled_mm` and `grouped_mm`, in every layout that PyTorch's own calls have."""

from itertools import pairwise
from typing import Any

import pytest
import torch
from torch import Tensor

import evt
from oracle import BF16, E4M3, F32, assert_rounded, exact, f64, normal, scales, spread

# PyTorch refuses all three sizes.
M, N, K = 131, 141, 150


@pytest.mark.parametrize(
    ("shape_a", "shape_b"),
    [
        ((), (1,)),
        ((M, 1), (1, N)),
        ((1, 1), (1, N)),
        ((M, 2), (2, 2)),
        ((M, 2), (2, N)),
        ((2, 2), (2, N)),
    ],
)
@pytest.mark.parametrize("with_bias", [False, True])
def test_every_scaling(device: str, shape_a: Any, shape_b: Any, with_bias: bool) -> None:
    a, b = exact(device, E4M3, M, K), exact(device, E4M3, N, K).T
    scale_a, scale_b = scales(device, *shape_a), scales(device, *shape_b)
    bias = normal(device, BF16, N) if with_bias else None
    wide_a, wide_b = f64(scale_a), f64(scale_b)
    if shape_a[1:] == (2,):
        wide_a, wide_b = spread(scale_a, M, K), spread(scale_b, K, N)
    expected = (f64(a) * wide_a) @ (f64(b) * wide_b) + (0 if bias is None else f64(bias))
    assert_rounded(evt.scaled_mm(a, b, scale_a, scale_b, bias, out_dtype=BF16), expected)


def test_an_fp8_result_of_a_row_major_b(device: str) -> None:
    a, b, scale = exact(device, E4M3, M, K), exact(device, E4M3, K, N), scales(device)
    result = evt.scaled_mm(a, b, scale, scale, None, scale, None, True)
    assert result.dtype == E4M3
    assert_rounded(result, f64(a) @ f64(b) * f64(scale) ** 3)


def test_it_agrees_with_pytorch(device: str) -> None:
    a, b = exact(device, E4M3, 32, 64), exact(device, E4M3, 48, 64).T
    call = a, b, scales(device, 1), scales(device, 1)
    out = torch.empty(32, 48, device=device)
    assert evt.scaled_mm(*call, out=out) is out
    assert_rounded(out, f64(torch._scaled_mm(*call, out_dtype=F32)))


@pytest.mark.parametrize(("m", "n", "k"), [(0, 8, 16), (8, 0, 16), (8, 8, 0), (1, 1, 1)])
def test_the_smallest_sizes(device: str, m: int, n: int, k: int) -> None:
    a, b = exact(device, E4M3, m, k), exact(device, E4M3, k, n)
    scale_a, scale_b = scales(device, m, 1), scales(device, 1, n)
    result = evt.scaled_mm(a, b, scale_a, scale_b, out_dtype=F32)
    assert_rounded(result, f64(a) @ f64(b) * f64(scale_a) * f64(scale_b))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"b": torch.ones(K + 1, N).to(E4M3)}, ValueError, f"`b`: expected {K} x N"),
        ({"scale_a": None}, TypeError, "`scale_a`: expected a tensor"),
        ({"scale_a": 2.0}, TypeError, "`scale_a`: expected a tensor"),
        ({"scale_b": torch.ones(3, 3)}, ValueError, "`scale_b`: expected one value"),
        ({"scale_a": torch.ones(M, 2)}, ValueError, "block scales for both"),
        ({"scale_result": torch.ones(())}, ValueError, "`scale_result`.*`out` is fp8"),
        ({"scale_a": torch.ones(()).double()}, TypeError, "`scale_a`: expected float32, found"),
        ({"bias": torch.ones(3)}, ValueError, "`bias`"),
        ({"out_dtype": torch.int32}, TypeError, "no kernel for .*out=i32"),
    ],
)
def test_errors_name_the_argument(change: Any, error: type[Exception], message: str) -> None:
    call = {"a": exact("cpu", E4M3, M, K), "b": exact("cpu", E4M3, K, N), "out_dtype": BF16}
    with pytest.raises(error, match=message):
        evt.scaled_mm(**{**call, "scale_a": torch.ones(()), "scale_b": torch.ones(()), **change})


#: By what `offs` divides: the shapes of a, b transposed, scale_a and scale_b.
LAYOUTS = {
    "rows": ((40, 32), (3, 24, 32), (40,), (3, 24)),
    "nothing": ((3, 16, 32), (3, 24, 32), (3, 16), (3, 24)),
    "depth": ((16, 40), (24, 40), (48,), (72,)),
    "columns": ((3, 16, 32), (40, 32), (3, 16), (40,)),
}


def _by_groups(layout: str, a: Tensor, b: Tensor, ends: list[int]) -> Tensor:
    parts = list(enumerate(slice(*bounds) for bounds in pairwise([0, *ends])))
    if layout == "rows":
        return torch.cat([a[part] @ b[group] for group, part in parts])
    if layout == "columns":
        return torch.cat([a[group] @ b[:, part] for group, part in parts], 1)
    return torch.stack([a[:, part] @ b[part] for _, part in parts]) if layout == "depth" else a @ b


def _offs(layout: str, ends: list[int], device: str) -> Tensor | None:
    return None if layout == "nothing" else torch.tensor(ends, dtype=torch.int32, device=device)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_scaled_groups(device: str, layout: str) -> None:
    shapes, ends = LAYOUTS[layout], [13, 13, 40]
    a, b = exact(device, E4M3, *shapes[0]), exact(device, E4M3, *shapes[1]).mT
    scale_a, scale_b = scales(device, *shapes[2]), scales(device, *shapes[3])
    result = evt.grouped_mm(a, b, scale_a, scale_b, _offs(layout, ends, device))
    if layout == "depth":
        factors = f64(scale_a).view(3, -1, 1) * f64(scale_b).view(3, 1, -1)
    else:
        factors = _by_groups(layout, f64(scale_a)[..., None], f64(scale_b)[..., None, :], ends)
    assert result.dtype == BF16
    assert_rounded(result, _by_groups(layout, f64(a), f64(b), ends) * factors)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_plain_groups_and_their_gradients(device: str, layout: str) -> None:
    shapes, ends = LAYOUTS[layout], [13, 13, 35]
    a = normal(device, BF16, *shapes[0]).requires_grad_()
    b = normal(device, BF16, *shapes[1]).mT.requires_grad_()
    wide_a, wide_b = f64(a).requires_grad_(), f64(b).requires_grad_()
    expected = _by_groups(layout, wide_a, wide_b, ends)
    result = evt.grouped_mm(a, b, _offs(layout, ends, device))
    result = result[..., : expected.shape[-2], : expected.shape[-1]]
    assert_rounded(result, expected.detach())
    seed = normal(device, BF16, *result.shape)
    gradients = torch.autograd.grad(result, (a, b), seed)
    references = torch.autograd.grad(expected, (wide_a, wide_b), f64(seed))
    for gradient, reference in zip(gradients, references, strict=True):
        assert_rounded(gradient, reference)


def test_a_bias_for_each_group_and_bad_offsets(device: str) -> None:
    a, b, bias = normal(device, BF16, 4, 32), normal(device, BF16, 2, 32, 8), scales(device, 2, 8)
    offs = torch.tensor([1, 4], dtype=torch.int32, device=device)
    expected = _by_groups("rows", f64(a), f64(b), [1, 4]) + f64(bias)[[0, 1, 1, 1]]
    assert_rounded(evt.grouped_mm(a, b, offs=offs, bias=bias), expected)
    assert_rounded(evt.grouped_mm(a, b, offs.long(), bias), expected)
    for bad in (None, offs.float(), offs[:1], offs.repeat(2)):
        with pytest.raises(ValueError, match=r"^`offs`"):
            evt.grouped_mm(a, b, bad)
    with pytest.raises(ValueError, match="`offs`: expected 2 items, one for each matrix of `a`"):
        evt.grouped_mm(b.mT, a.T, offs[:1])


@pytest.mark.parametrize("layout", ["rows", "nothing", "depth"])
@pytest.mark.parametrize("shape", [(24,), (3, 24), (1, 24), (3, 1, 24), (24, 1), (3, 1), ()])
def test_the_bias_has_a_gradient(device: str, layout: str, shape: Any) -> None:
    shapes, ends = LAYOUTS[layout], [13, 13, 35]
    a, b = exact(device, BF16, *shapes[0]), exact(device, BF16, *shapes[1]).mT
    bias = scales(device, *shape).requires_grad_()
    wide = f64(bias).requires_grad_()
    each = wide.reshape(3 if shape[:1] == (3,) else 1, -1).expand(3, 24)
    added = each[[0] * 13 + [2] * 22] if layout == "rows" else each[:, None]
    expected = _by_groups(layout, f64(a), f64(b), ends) + added
    result = evt.grouped_mm(a, b, _offs(layout, ends, device), bias)
    assert_rounded(result[: len(expected)], expected.detach())
    # What lies after the last group has a gradient too, which must not count.
    seed = normal(device, BF16, *result.shape)
    result.backward(seed)
    expected.backward(f64(seed)[: len(expected)])
    assert_rounded(bias.grad, wide.grad)


@pytest.mark.parametrize("scale", [torch.nan, -torch.inf])
def test_a_product_of_no_terms_ignores_its_scales(device: str, scale: float) -> None:
    def bad(*shape: int) -> Tensor:
        return torch.full(shape, scale, device=device)

    a, b, bias = exact(device, E4M3, 8, 0), exact(device, E4M3, 0, 16), scales(device, 16)
    zeros = torch.zeros(8, 16, dtype=torch.float64)
    for both in ((bad(), bad()), (bad(8, 1), bad(1, 16))):
        assert_rounded(evt.scaled_mm(a, b, *both, None, bad()), zeros)
        assert_rounded(evt.scaled_mm(a, b, *both, bias, out_dtype=F32), zeros + f64(bias))
    rows = evt.grouped_mm(a, b.expand(2, 0, 16), bad(8), bad(2, 16), _offs("rows", [3, 8], device))
    assert_rounded(rows, zeros)


@pytest.mark.parametrize("scale", [torch.nan, -torch.inf])
def test_an_empty_group_along_k_ignores_its_scales(device: str, scale: float) -> None:
    a, b, ends = exact(device, E4M3, 4, 40), exact(device, E4M3, 8, 40).T, [0, 16, 16, 40]
    scale_a, scale_b = scales(device, 4, 4, 1), scales(device, 4, 1, 8)
    expected = _by_groups("depth", f64(a), f64(b), ends) * f64(scale_a) * f64(scale_b)
    scale_a[::2], scale_b[::2] = scale, scale
    offs = _offs("depth", ends, device)
    assert_rounded(evt.grouped_mm(a, b, scale_a, scale_b, offs), expected)
    assert_rounded(evt.grouped_mm(a, b, scale_a.flatten(), scale_b.flatten(), offs), expected)
    scale_a[1] = torch.nan
    assert evt.grouped_mm(a, b, scale_a, scale_b, offs)[1].isnan().all()


def test_pytorchs_keywords(device: str) -> None:
    a, b, one = exact(device, E4M3, 8, 16), exact(device, E4M3, 16, 8), torch.ones(1, device=device)
    rest, expected = {"scale_a": one, "scale_b": one, "out_dtype": BF16}, f64(a) @ f64(b)
    assert_rounded(evt.scaled_mm(a, mat2=b, **rest), expected)
    assert_rounded(evt.scaled_mm(input=a, mat2=b, **rest), expected)
    assert_rounded(evt.grouped_mm(a[None], mat2=b[None], **rest)[0], expected)
    assert_rounded(evt.grouped_mm(mat_a=a[None].to(BF16), mat_b=b[None].to(BF16))[0], expected)
    with pytest.raises(TypeError, match="scaled_mm got both `b` and `mat2`"):
        evt.scaled_mm(a, b, mat2=b, **rest)


@pytest.mark.parametrize(
    ("dtype", "keywords", "message"),
    [
        (E4M3, {}, "^grouped_mm needs both `scale_a` and `scale_b`"),
        (BF16, {"scale_a": torch.ones(1)}, "^grouped_mm got the unexpected argument `scale_a`"),
        (BF16, {"offs": [4]}, "`offs`: expected a tensor, found list"),
    ],
)
def test_a_wrong_grouped_call_is_named(dtype: torch.dtype, keywords: Any, message: str) -> None:
    with pytest.raises(TypeError, match=message):
        evt.grouped_mm(exact("cpu", dtype, 4, 16), exact("cpu", dtype, 1, 16, 8), **keywords)
