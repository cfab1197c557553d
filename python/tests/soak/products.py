"""A random product: its shape, its groups and the strides of every tensor."""

import random

import torch
from torch import Tensor

import checkpoints
import evt
from oracle import F32, spread

from .inputs import Kind, Placed, size
from .trees import Result, Tree, compare

_GROUPINGS = ["none"] * 3 + ["batches", "shared_b", "row_groups", "depth_groups", "group_shapes"]


def options(draw: random.Random) -> dict:
    """Few multiprocessors give small problems several waves."""
    max_sms = draw.choice([None, None, draw.randint(1, 8), draw.randint(9, 64)])
    return {"max_sms": max_sms, "batch_invariant": draw.random() < 0.1}


def _ends(draw: random.Random, count: int, total: int) -> Tensor:
    unit = draw.choice([1, 16, 128])
    ends = sorted(draw.randint(0, total) // unit * unit for _ in range(count - 1))
    return torch.tensor([*ends, draw.choice([total, total, *ends[-1:]])])


def _within(length: int, ends: Tensor, are_groups: bool = False) -> Tensor:
    """For each end, which of so many places it holds."""
    places, starts = torch.arange(length), torch.cat([ends.new_zeros(1), ends[:-1]]) * are_groups
    return (starts[:, None] <= places) & (places < ends[:, None])


def _factors(kind: Kind, draw: random.Random, a_shape: tuple, b_shape: tuple) -> tuple:
    """A and B in float64, and the keywords that stand for them."""
    a, k = kind.values(0, *a_shape), a_shape[-1]
    given = {"a": kind.encode(0, a)}
    if bits := kind.packed_bits:
        group = draw.choice([32, 64, 96, 128, 512])
        order = torch.randperm(k) if draw.random() < 0.2 else None
        weight = checkpoints.drawn(*b_shape, bits=bits, group=group, order=order)
        given["b"] = evt.PackedWeight.from_codes(
            *weight[:3], bits=bits, group_size=group, g_idx=weight.g_idx
        )
        return a, weight.floats(kind.types[0]), given
    b = kind.values(1, *b_shape)
    given["b"] = kind.encode(1, b)
    if kind.has_blocks:
        b_rows, blocks = draw.choice([b_shape[-2], -(-b_shape[-2] // 128)]), -(-k // 128)
        for name, rows in (("a_scales", a_shape[:-1]), ("b_scales", (*b_shape[:-2], b_rows))):
            given[name] = 2.0 ** torch.randint(-1, 2, (*rows, blocks)).to(F32)
        a, b = a * spread(given["a_scales"], *a_shape), b * spread(given["b_scales"], *b_shape)
    return a, b, given


def check(tree: Tree, kind: Kind, draw: random.Random, device: str, drawn: dict) -> None:
    grouping = draw.choice(_GROUPINGS[:-2] if kind.packed_bits else _GROUPINGS)
    grouping = "batches" if tree.is_gated and grouping == "group_shapes" else grouping
    count = 1 if grouping == "none" else draw.randint(2, 4)
    most = (700 if device == "cuda" else 200) // count**0.5
    m, n, k = (size(draw, int(most * each)) for each in (1, 1, draw.choice([1, 1, 6])))
    n, k = (max(n, 1), max(k, 1)) if kind.packed_bits else (n, k)
    n, k = n + n % 2 * tree.is_gated, k * kind.per_byte
    # The leading axes of A, of B and of the results.
    one, each = (), (count,)
    of_a, of_b, of_d = {
        "none": (one, one, one),
        "shared_b": (each, one, each),
        "row_groups": (one, each, one),
        "depth_groups": (one, one, each),
    }.get(grouping, (each, each, each))
    is_gathered = grouping in ("none", "row_groups") and draw.random() < 0.25
    a_rows = 1 + size(draw, 200) if is_gathered else m
    drawn |= {"grouping": grouping, "shape": (count, m, n, k)} | options(draw)
    a, b, given = _factors(kind, draw, (*of_a, a_rows, k), (*of_b, n, k))

    lists, is_computed = {}, torch.ones(count, m, n, dtype=torch.bool)
    if is_gathered:
        lists["gather_rows"] = torch.randint(-1, a_rows + 1, (m,))
        a = torch.cat([a, a.new_zeros(1, k)])[lists["gather_rows"]]
    if grouping == "row_groups":
        lists[grouping] = _ends(draw, count, m)
        is_computed &= _within(m, lists[grouping], True)[..., None]
    elif grouping == "depth_groups":
        lists[grouping] = _ends(draw, count, k // kind.per_byte)
        a = a * _within(k, lists[grouping] * kind.per_byte, True)[:, None]
    elif grouping == "group_shapes":
        sides = m, n, k // kind.per_byte
        lists[grouping] = torch.stack([torch.randint(side + 1, each) for side in sides], 1)
        rows, cols, depths = lists[grouping].T
        is_computed &= _within(m, rows)[..., None] & _within(n, cols)[:, None]
        a = a * _within(k, depths * kind.per_byte)[:, None]
    if grouping in ("batches", "shared_b") and draw.random() < 0.3:
        lists["valid_rows"] = torch.randint(m + 1, each)
        is_computed &= _within(m, lists["valid_rows"])[..., None]
    acc = (a @ b.mT).expand(count, m, n)

    of_vectors = draw.choice([one, each]) if count > 1 else one
    shapes = {"s": of_vectors, "r": (*of_d, m), "c": (*of_vectors, n), "x": (*of_d, m, n)}
    operands = tree.operands(draw, acc, **shapes)
    s, r, c, x, alpha = operands.values()
    results = tree.results(acc, alpha, s[..., None, None], r[..., None], c[..., None, :], x)
    is_computed = is_computed[..., : results[0].values.shape[-1]]
    expected = [_expected(each, is_computed, of_d, count) for each in results]

    # These shapes cannot be mistaken for one another, whatever the sizes.
    operands |= {"r": r[..., None]} if of_d else {}
    operands |= {"c": c[:, None]} if of_vectors and of_d else {}
    for name, value in (given | operands).items():
        is_tensor = isinstance(value, Tensor)
        given[name] = Placed(value, draw, device).tensor if is_tensor else value
    given["b"] = given["b"].to(device)
    given |= {name: sizes.int().to(device) for name, sizes in lists.items()}
    outs = [
        Placed(torch.full(x.shape, torch.nan).to(F32 if y.fold else tree.out_dtype), draw, device)
        for (x, _), y in zip(expected, results, strict=True)
    ]
    out = tuple(each.tensor for each in outs)
    strides = {name: x.stride() for name, x in given.items() if isinstance(x, Tensor)}
    drawn |= {"strides": strides, "out": [each.stride() for each in out]}
    drawn |= {name: sizes.tolist()[:4] for name, sizes in lists.items()}
    chosen = {name: drawn[name] for name in ("max_sms", "batch_invariant")}
    tree.epilogue(**given, **kind.keywords, **chosen, out=out)
    for placed, result, wanted in zip(outs, results, expected, strict=True):
        compare(f"{result.fold or 'a matrix'} of axis {result.axis}", placed.tensor, *wanted)
        placed.check_guards()


def _expected(result: Result, is_computed: Tensor, of_d: tuple, count: int) -> tuple[Tensor, int]:
    """In the shape of the call's result. A matrix keeps its NaN where no group reaches."""
    if result.fold is None:
        values = result.values.where(is_computed, torch.nan)
        return values if of_d else values.nanmean(0), 1
    if result.axis is None:
        return result.folded(is_computed, (0, 1, 2))
    if result.axis == 0:
        return result.folded(is_computed, (1,) if count > 1 else (0, 1))
    return result.folded(is_computed, (2,) if of_d else (0, 2))
