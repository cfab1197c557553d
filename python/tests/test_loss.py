"""`evt.linear_cross_entropy`."""

import math

import pytest
import torch
from torch.nn import functional

import evt
from gradients import assert_near, check
from oracle import BF16, F32, f64, normal

#: More tokens than features, so that some logits are kept and some computed again.
TOKENS, FEATURES, CLASSES = 53, 24, 301
EVERYTHING = {"label_smoothing": 0.1, "soft_cap": 3.0, "z_loss": 0.05}


def formula(
    x, weight, target, bias=None, *, soft_cap=None, z_loss=0.0, reduction="mean", **options
):
    options.pop("chunk_size", None)
    z = functional.linear(x, weight, bias).flatten(0, -2)
    z = z if soft_cap is None else soft_cap * (z / soft_cap).tanh()
    is_counted = target.flatten() != options.get("ignore_index", -100)
    losses = functional.cross_entropy(z, target.flatten().long(), reduction="none", **options)
    losses = losses + z_loss * z.logsumexp(1).square() * is_counted
    if reduction == "none":
        return losses.view(target.shape)
    return losses.sum() / (is_counted.sum().clamp(min=1) if reduction == "mean" else 1)


def inputs(device, *tokens, dtype=BF16, has_bias=False):
    target = torch.randint(0, CLASSES, tokens).where(torch.rand(tokens) > 0.2, -100).to(device)
    x, weight = normal(device, dtype, *tokens, FEATURES), normal(device, dtype, CLASSES, FEATURES)
    bias = {"bias": normal(device, dtype, CLASSES)} if has_bias else {}
    return {"x": x, "weight": weight / 4, "target": target} | bias


@pytest.fixture(autouse=True)
def _several_pieces_and_slices(monkeypatch):
    for name, value in (("_PIECE", 16), ("_OWN_PIECE", 16), ("_SLICE_BYTES", 1)):
        monkeypatch.setattr(f"evt._loss.passes.{name}", value)


@pytest.mark.parametrize("tokens", [(TOKENS,), (2, 11), (1,), (0,)])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_each_reduction(device, tokens, reduction):
    check(evt.linear_cross_entropy, formula, inputs(device, *tokens) | {"reduction": reduction})


@pytest.mark.parametrize("frozen", [(), ("weight",), ("x",), ("weight", "bias")])
@pytest.mark.parametrize("chunk_size", [None, 16])
def test_every_option(device, frozen, chunk_size):
    given = inputs(device, TOKENS, has_bias=True) | EVERYTHING | {"chunk_size": chunk_size}
    given["target"] = given["target"].clamp(0).int()
    check(evt.linear_cross_entropy, formula, given | {"ignore_index": 0}, frozen=frozen)


def test_chunks_give_a_mean_of_what_counts(device):
    check(evt.linear_cross_entropy, formula, inputs(device, TOKENS) | {"chunk_size": 24})


def test_chunks_do_not_overflow_float16(device):
    given = inputs(device, 4096, dtype=torch.float16) | {"chunk_size": 2048}
    given["x"][:, 0], given["weight"][:, 0], given["target"][::2] = 100, 0, 7
    check(evt.linear_cross_entropy, formula, given)


def test_the_loss_is_exact_with_or_without_gradients(device):
    given = inputs(device, TOKENS, has_bias=True)
    expected = formula(
        **{x: f64(y) if y.is_floating_point() else y.cpu() for x, y in given.items()}, **EVERYTHING
    )
    for _ in range(2):
        found = evt.linear_cross_entropy(**given, **EVERYTHING)
        assert found.dtype == F32
        assert_near(found, expected, 1e-5)
        given["x"].requires_grad_()


def test_a_confident_prediction_has_a_small_gradient(device):
    """Its logit of 24.0625 has no bfloat16."""
    x, weight = torch.zeros(2, 2, 8, dtype=BF16, device=device)
    x[:, :2], weight[0, :2], weight[1, 0] = torch.tensor([24, 0.0625]), 1, 0.75
    target = torch.zeros(2, dtype=torch.long, device=device)
    check(evt.linear_cross_entropy, formula, {"x": x, "weight": weight, "target": target})


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_with_every_label_ignored_all_is_zero(device, reduction):
    x, weight, target = inputs(device, TOKENS).values()
    loss = evt.linear_cross_entropy(
        x.requires_grad_(), weight.requires_grad_(), target * 0 - 100, reduction=reduction
    )
    loss.backward()
    assert loss == 0 and not x.grad.any() and not weight.grad.any()


def test_autocast_with_a_loss_scale_and_a_second_backward_pass(device):
    def scaled(**given):
        with torch.autocast(device, torch.float16):
            loss = evt.linear_cross_entropy(**given) * 1024
        torch.autograd.grad(loss, given["weight"], retain_graph=True)
        return loss

    check(scaled, lambda **x: formula(**x) * 1024, inputs(device, TOKENS, dtype=F32), 0.005)


def test_a_main_grad_is_added_to(device):
    given = inputs(device, TOKENS)
    weight, wide = given["weight"].requires_grad_(), f64(given["weight"]).requires_grad_()
    weight.main_grad = torch.ones_like(weight, dtype=F32)
    evt.linear_cross_entropy(**given).backward()
    formula(f64(given["x"]), wide, given["target"].cpu()).backward()
    assert weight.grad is None
    assert_near(weight.main_grad - 1, wide.grad, 0.02)


def test_a_class_that_does_not_exist(device):
    x, weight, target = inputs(device, TOKENS).values()
    target[3] = CLASSES
    if device == "cuda":
        assert evt.linear_cross_entropy(x, weight, target).isnan()
        return
    with pytest.raises(ValueError, match="`target`: expected -100 or 0 to 300, found 301"):
        evt.linear_cross_entropy(x, weight, target)


@pytest.mark.parametrize(
    "wrong",
    [
        {"target": torch.zeros(3, dtype=torch.long)},
        {"target": torch.zeros(TOKENS)},
        {"weight": torch.zeros(CLASSES, FEATURES)},
        {"weight": torch.zeros(CLASSES, 8, dtype=BF16)},
        {"bias": torch.zeros(3)},
        {"reduction": "batchmean"},
        {"label_smoothing": 1.5},
        {"soft_cap": 0},
        {"z_loss": math.nan},
        {"chunk_size": 0},
        {"chunk_size": 8, "reduction": "none"},
    ],
)
def test_a_wrong_argument_is_named(wrong):
    with pytest.raises((TypeError, ValueError), match=f"`{next(iter(wrong))}`: expected"):
        evt.linear_cross_entropy(**inputs("cpu", TOKENS) | wrong)
