"""`evt.conv2d` and its twins, against PyTorch's in float64."""

import functools
import random

import pytest
import torch
import torch.nn.functional as F

import evt
from oracle import BF16, E4M3, F32, assert_rounded, assert_same_bits, exact, f64

NAMES = [f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)]
LAST = torch.channels_last


def leaf(x):
    return f64(x).requires_grad_() if isinstance(x, torch.Tensor) else x


def assert_like_pytorch(name, arguments, keywords):
    """The result and every gradient."""
    tensors = [x.requires_grad_() for x in arguments if isinstance(x, torch.Tensor)]
    twins = [leaf(x) for x in arguments]
    found, expected = (
        getattr(evt, name)(*arguments, **keywords),
        getattr(F, name)(*twins, **keywords),
    )
    assert_rounded(found, expected.detach())
    d = exact(found.device, found.dtype, *found.shape)
    wanted = torch.autograd.grad(
        expected, [x for x in twins if isinstance(x, torch.Tensor)], f64(d)
    )
    for ours, theirs in zip(torch.autograd.grad(found, tensors, d), wanted, strict=True):
        assert_rounded(ours, theirs)
    return found


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", NAMES)
def test_pytorchs_own_samples(device, name):
    from torch.testing._internal.common_methods_invocations import op_db

    (info,) = (x for x in op_db if x.name == f"nn.functional.{name}")
    samples = list(info.sample_inputs(device, BF16))
    assert samples
    for sample in samples:
        given = sample.input, *sample.args
        arguments = [
            exact(device, BF16, *x.shape) if isinstance(x, torch.Tensor) else x for x in given
        ]
        assert_like_pytorch(name, arguments, sample.kwargs)
    for refused in info.error_inputs(device) if info.error_inputs_func else ():
        sample = refused.sample_input
        given = sample.input, *sample.args
        # A bias of another type is no error here.
        if "should be the same" not in refused.error_regex:
            floats = [x.to(BF16) if isinstance(x, torch.Tensor) else x for x in given]
            with pytest.raises((TypeError, ValueError)):
                getattr(evt, name)(*floats, **sample.kwargs)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_random_geometries(device):
    draw = random.Random(1)
    for _ in range(40):
        rank, groups, is_transposed = (
            draw.choice([1, 2, 2, 3]),
            draw.choice([1, 1, 2, 6]),
            draw.random() < 0.4,
        )
        sizes = {
            x: [draw.randint(1, 3) for _ in range(rank)] for x in ("taps", "stride", "dilation")
        }
        taps, channels = sizes.pop("taps"), [draw.choice([1, 3, 8, 20]) for _ in range(2)]
        sizes["padding"] = [draw.randint(0, 2) for _ in range(rank)]
        if is_transposed:
            steps = zip(sizes["stride"], sizes["dilation"], strict=True)
            sizes["output_padding"] = [draw.randrange(max(each)) for each in steps]
        image = exact(
            device,
            BF16,
            draw.randint(1, 3),
            groups * channels[0],
            *(draw.randint(7, 9) for _ in taps),
        )
        rows, cols = channels if is_transposed else channels[::-1]
        weight, bias = (
            exact(device, BF16, groups * rows, cols, *taps),
            exact(device, BF16, groups * channels[1]),
        )
        image, weight = (
            x.movedim(1, -1).contiguous().movedim(-1, 1) if draw.random() < 0.5 else x
            for x in (image, weight)
        )
        name = f"conv{'_transpose' * is_transposed}{rank}d"
        assert_like_pytorch(name, [image, weight, bias], {**sizes, "groups": groups})


def test_results_lie_as_pytorchs_do(device):
    x, w = exact(device, BF16, 2, 8, 6, 5), exact(device, BF16, 4, 8, 3, 3)
    wider = exact(device, BF16, 2, 24, 6, 9).contiguous(memory_format=LAST)
    images = (
        x,
        x.contiguous(memory_format=LAST),
        x[0],
        wider[:, 8:16],
        wider[:, :8, :, ::2],
        x[:0],
        x[:1].expand(3, -1, -1, -1),
    )
    for image in images:
        for weight in w, w.contiguous(memory_format=LAST):
            found = evt.conv2d(image, weight, padding=1)
            assert_rounded(found, F.conv2d(f64(image), f64(weight), padding=1))
            if image.numel():
                assert found.stride() == F.conv2d(image, weight, padding=1).stride()
            assert_same_bits(evt.conv2d(image, weight, padding=1), found)
    uneven = evt.conv2d(x, w, padding=((2, 0), (0, 1)), out_layout="nhwc")
    assert_rounded(uneven, F.conv2d(F.pad(f64(x), (0, 1, 2, 0)), f64(w)))
    assert uneven.is_contiguous(memory_format=LAST)


def test_second_derivatives_and_changes_in_place(device):
    def penalty(convolve, x, w):
        y = convolve(x, w, stride=2, padding=1).mul_(2)
        return sum(
            each.square().sum()
            for each in torch.autograd.grad(y.square().sum(), [x, w], create_graph=True)
        )

    ours = [exact(device, F32, *shape).requires_grad_() for shape in ((2, 3, 6, 5), (4, 3, 3, 3))]
    theirs = [leaf(x) for x in ours]
    with torch.backends.cudnn.flags(allow_tf32=False):
        found = torch.autograd.grad(penalty(evt.conv2d, *ours), ours)
    for each, wanted in zip(
        found, torch.autograd.grad(penalty(F.conv2d, *theirs), theirs), strict=True
    ):
        assert_rounded(each, wanted, 1e-4)


def test_float32_follows_cudnns_switch_and_autocast(gpu):
    x, w = torch.full((1, 4, 2, 2), 1 + 2**-14, device=gpu), torch.ones(1, 4, 1, 1, device=gpu)
    for allows, expected in (True, 4), (False, 4 + 2**-12), (True, 4):
        with torch.backends.cudnn.flags(allow_tf32=allows):
            assert evt.conv2d(x, w)[0, 0, 0, 0].item() == expected
    with torch.autocast(gpu, BF16):
        found = evt.conv2d(x, w.requires_grad_())
    found.sum().backward()
    assert (found.dtype, w.grad.dtype) == (BF16, F32)


@evt.epilogue
def block(acc: evt.Acc, bias: evt.PerCol, residual: evt.In, weight: evt.PerRow):
    z = (acc + bias) * weight
    return (
        evt.relu(z + residual),
        evt.sum(z, axis=0),
        evt.sum_of_squares(z, axis=0),
        evt.sum(z, axis=1),
    )


def block_by_formula(z, residual, weight):
    z = z * weight[:, None]
    return (z + residual).relu(), z.sum((0, 2, 3)), z.square().sum((0, 2, 3)), z.sum(1)


@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
@pytest.mark.parametrize("layout", [torch.contiguous_format, LAST])
def test_an_epilogue_with_a_batch_norms_sums(device, name, layout):
    side = (4, 3) if name == "conv2d" else (13, 9)
    shapes = (2, 8, 7, 5), (8, 8, 3, 3), (8,), (2, 8, *side), (2, *side)
    ours = [exact(device, BF16, *shape) for shape in shapes]
    ours[0], theirs = ours[0].contiguous(memory_format=layout), [leaf(x) for x in ours]

    def call(x, w, bias, residual, weight):
        epilogue = functools.partial(block, weight=weight)
        return getattr(evt, name)(x, w, bias, 2, 1, epilogue=epilogue, residual=residual)

    expected = block_by_formula(getattr(F, name)(*theirs[:3], 2, 1), *theirs[3:])
    for _ in range(2):
        found = call(*ours)
        for each, wanted in zip(found, expected, strict=True):
            assert_rounded(each, wanted.detach())
        assert found[0].is_contiguous(memory_format=layout)

    found = call(*(x.requires_grad_() for x in ours))
    assert found[0].is_contiguous(memory_format=layout)
    ds = [exact(device, x.dtype, *x.shape) for x in found]
    wanted = torch.autograd.grad(expected, theirs, [f64(x) for x in ds])
    for each, other in zip(torch.autograd.grad(found, ours, ds), wanted, strict=True):
        torch.testing.assert_close(f64(each), other, rtol=0, atol=0.02 * other.abs().max().item())


def test_a_prebuilt_fusion_in_fp8(device):
    x, w = exact(device, E4M3, 2, 16, 5, 5), exact(device, E4M3, 12, 16, 3, 3)
    scale = torch.arange(1.0, 13.0, device=device).view(12, 1, 1)
    found = evt.conv2d(x, w, epilogue=evt.rowwise_scaled, scale_a=0.5, scale_b=scale)
    assert_rounded(found, F.conv2d(f64(x), f64(w)) * 0.5 * f64(scale))


def interleaved(x, ways):
    return x.unflatten(1, (-1, ways)).movedim(2, -1).contiguous()


def test_integers_in_interleaved_layouts(device):
    x, w = (
        torch.randint(-9, 9, shape, dtype=torch.int8, device=device)
        for shape in ((2, 32, 5, 4), (64, 32, 3, 2))
    )
    expected = F.conv2d(f64(x) + 3, f64(w), padding=1).int()
    layouts = {"input_layout": "nchw4", "weight_layout": "reordered32", "out_layout": "nchw32"}
    found = evt.conv2d(
        interleaved(x, 4), evt.reorder_filter(w, 32), padding=1, input_zero_point=-3, **layouts
    )
    assert torch.equal(found.cpu(), interleaved(expected, 32))


def test_a_requantised_result(device):
    x, w = (
        torch.randint(-9, 9, shape, dtype=torch.int8, device=device)
        for shape in ((2, 16, 5, 4), (8, 16, 3, 3))
    )
    bias = torch.randint(-99, 99, (8,), dtype=torch.int32, device=device)
    found = evt.conv2d(x, w, bias, epilogue=evt.requantize, scale=0.25, activation="relu")
    expected = (F.conv2d(f64(x), f64(w), f64(bias)) / 4).round().clamp(0, 127)
    assert found.dtype == torch.int8 and torch.equal(f64(found), expected)


def test_four_bits_with_a_zero_point(device):
    x, w = torch.randint(0, 16, (1, 64, 4, 4)), torch.randint(-8, 8, (64, 64, 3, 3))
    a, b = ((each[:, ::2] & 15 | each[:, 1::2] << 4).to(torch.uint8).to(device) for each in (x, w))
    expected = F.conv2d(f64(x) - 8, f64(w), padding=1).int()
    options = {"padding": 1, "input_zero_point": 8, "read_as": ("u4", "s4")}
    assert torch.equal(evt.conv2d(a, b, **options).cpu(), expected)
    reordered = evt.reorder_filter(b, 64, read_as="s4")
    assert torch.equal(
        evt.conv2d(a, reordered, weight_layout="reordered64", **options).cpu(), expected
    )


@pytest.mark.parametrize("ways", [32, 64])
def test_a_filter_is_reordered_as_in_cutlass(ways):
    weight, quarter = (
        torch.arange(2 * ways * 2 * ways * 6).view(2 * ways, 2 * ways, 2, 3),
        ways // 4,
    )
    found = evt.reorder_filter(weight, ways)
    for k in range(2 * ways):
        place = k // ways * ways + k % quarter // 2 * 8 + k % ways // quarter * 2 + k % 2
        assert torch.equal(found[:, :, :, place], weight[k].view(2, ways, 2, 3).movedim(1, -1))


@pytest.mark.parametrize(
    ("keywords", "error", "words"),
    [
        ({"stride": (1, 0)}, ValueError, "`stride`.*width"),
        ({"dilation": (3, 1)}, ValueError, "`input`.*height"),
        ({"padding": (-1, 0)}, ValueError, "`padding`.*height"),
        ({"padding": (1, 1, 1)}, ValueError, "one value or 2"),
        ({"padding": "same", "stride": 2}, ValueError, "'same'"),
        ({"stride": 1.5}, TypeError, "`stride`"),
        ({"groups": 2}, ValueError, "expected 16 channels"),
        ({"bias": torch.ones(3)}, ValueError, "`bias`.*4 output channels"),
        ({"bias": torch.ones(4), "epilogue": evt.scaled_acc}, TypeError, "no operand of that name"),
        ({"epilogue": torch.relu}, TypeError, "`epilogue`"),
        ({"valid_rows": torch.ones(1)}, TypeError, "unexpected argument `valid_rows`"),
        ({"input_zero_point": 1}, ValueError, "`input_zero_point`: expected 0 for .*bfloat16"),
        ({"out_layout": "chwn"}, ValueError, "`out_layout`"),
        ({"input_layout": "nchw4"}, ValueError, "`input`.*5 axes"),
        (
            {"epilogue": evt.linear_combination, "c": torch.ones(2, 4, 3, 2), "beta": 1},
            ValueError,
            "`c`.*shape",
        ),
    ],
)
def test_a_refusal_names_its_cause(keywords, error, words):
    with pytest.raises(error, match=words):
        evt.conv2d(
            torch.ones(2, 8, 5, 5, dtype=BF16), torch.ones(4, 8, 3, 3, dtype=BF16), **keywords
        )


def test_under_compilers_and_on_meta_tensors(device):
    def function(x, w, bias, residual, weight):
        y = evt.conv2d(x, w, bias, stride=2, padding=1)
        epilogue = functools.partial(block, weight=weight)
        return evt.conv2d(y, w, bias, padding="same", epilogue=epilogue, residual=residual)[0]

    torch.compiler.reset()
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    for count, side in (2, 7), (3, 9):
        half = (side + 1) // 2
        shapes = (
            (count, 8, side, side),
            (8, 8, 3, 3),
            (8,),
            (count, 8, half, half),
            (count, half, half),
        )
        tensors = [exact(device, BF16, *shape).requires_grad_() for shape in shapes]
        found, expected = compiled(*tensors), function(*tensors)
        assert_same_bits(found, expected)
        d = exact(device, BF16, *found.shape)
        for pair in zip(
            *(torch.autograd.grad(x, tensors, d) for x in (found, expected)), strict=True
        ):
            assert_same_bits(*pair)
    assert function(*(x.detach().to("meta") for x in tensors)).shape == expected.shape
    traced = torch.fx.symbolic_trace(lambda x, w: evt.conv2d(x, w, stride=2))
    assert_same_bits(traced(*tensors[:2]), evt.conv2d(*tensors[:2], stride=2))


@pytest.mark.parametrize("layout", [LAST, torch.contiguous_format])
def test_tensors_past_2_to_the_31(gpu, layout):
    """Only the last image is not zero, so a wrong address gives zeros."""
    last, w = exact(gpu, BF16, 1, 64, 96, 96), exact(gpu, BF16, 64, 64, 3, 3)
    x = torch.empty(3700, 64, 96, 96, dtype=BF16, device=gpu, memory_format=layout).zero_()
    assert x.numel() > 2**31
    x[-1:] = last
    for stride in 1, 2:
        twins = [leaf(last), leaf(w)]
        expected = F.conv2d(*twins, stride=stride, padding=1)
        found = evt.conv2d(x.requires_grad_(), w.requires_grad_(), stride=stride, padding=1)
        assert_rounded(found[-1:], expected.detach())
        d = torch.zeros_like(found)
        d[-1:] = exact(gpu, BF16, *expected.shape)
        (dx, dw), wanted = (
            torch.autograd.grad(found, [x, w], d),
            torch.autograd.grad(expected, twins, f64(d[-1:])),
        )
        assert_rounded(dx[-1:], wanted[0])
        assert_rounded(dw, wanted[1])
        assert not found[:-1].any() and not dx[:-1].any()
        del found, d, dx
