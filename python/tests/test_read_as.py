"""Exact float32, PyTorch's tf32 switch, and 4-bit integers."""

import pytest
import torch

import evt


@pytest.fixture(params=["ieee", "tf32"])
def switch(request):
    switches = torch.backends.cuda.matmul
    before, switches.fp32_precision = switches.fp32_precision, request.param
    yield request.param
    switches.fp32_precision = before


def normal(device, *shapes):
    generator = torch.Generator().manual_seed(len(shapes))
    return [torch.randn(shape, generator=generator).to(device) for shape in shapes]


def precision(found, expected):
    """Which arithmetic an error of this size comes from."""
    error = (found.double() - expected).abs().max() / expected.abs().max()
    return "ieee" if error < 4e-6 else "tf32" if error < 4e-3 else "wrong"


@evt.epilogue
def rectified(acc, bias: evt.PerCol):
    return evt.relu(acc + bias)


@pytest.mark.parametrize(("a_down", "b_down"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_exact_is_a_choice_and_tf32_the_default(device, a_down, b_down):
    a, b = normal(device, (3, 68, 200), (3, 132, 200))
    a, b = (x.mT.contiguous().mT if down else x for x, down in ((a, a_down), (b, b_down)))
    expected = a.double() @ b.double().mT
    for _ in range(2):
        assert precision(evt.scaled_acc(a, b, read_as="exact"), expected) == "ieee"
        assert precision(evt.scaled_acc(a, b, read_as="tf32"), expected) == "tf32"
        assert precision(evt.scaled_acc(a, b), expected) == "tf32"


@pytest.mark.parametrize("head", [96, 128, 256])
def test_exact_warps_of_every_width(gpu, head):
    quarter_turn = torch.eye(2, device=gpu)[1:].repeat_interleave(head // 2, 1)
    for rows, b_down in [(1, 0), (1, 1), (2100, 0), (2100, 1)]:
        a, b = normal(gpu, (rows, 200), (2304, 200))
        found = evt.rotary_embedding(
            a,
            b.mT.contiguous().mT if b_down else b,
            rotary=(0, 2304, False),
            cos_sin=quarter_turn,
            positions=torch.zeros(rows, dtype=torch.int32, device=gpu),
            head_size=head,
            read_as="exact",
        )
        x, y = (a.double() @ b.double().T).unflatten(1, (-1, head)).chunk(2, -1)
        assert precision(found, torch.cat([-y, x], -1).flatten(1)) == "ieee"


def test_an_exact_epilogue_has_exact_gradients(device):
    *inputs, d = normal(device, (33, 96), (70, 96), (70,), (33, 70))
    a, b, bias = (x.requires_grad_() for x in inputs)
    wide = [x.detach().double().requires_grad_() for x in inputs]
    expected = (wide[0] @ wide[1].T + wide[2]).relu()
    with torch.autocast(a.device.type, torch.bfloat16):
        found = rectified(a, b, bias=bias, read_as="exact")
    assert found.dtype == torch.float32
    ours, theirs = torch.autograd.grad(found, inputs, d), torch.autograd.grad(expected, wide, d)
    for each in zip((found, *ours), (expected, *theirs), strict=True):
        assert precision(*each) == "ieee"


def test_the_drop_ins_follow_the_switch(device, switch):
    a, b, weight = normal(device, (40, 64), (2, 64, 48), (100, 64))
    ends = torch.tensor([7, 40], dtype=torch.int32, device=device)
    expected = torch.cat([a[:7].double() @ b[0].double(), a[7:].double() @ b[1].double()])
    assert precision(evt.grouped_mm(a, b, ends), expected) == switch

    target, wide = torch.arange(40, device=device), weight.double().requires_grad_()
    loss = evt.linear_cross_entropy(a, weight.requires_grad_(), target)
    expected = torch.nn.functional.cross_entropy(a.double() @ wide.T, target)
    assert (
        precision(*torch.autograd.grad(loss, weight), *torch.autograd.grad(expected, wide))
        == switch
    )


def test_a_mixture_follows_the_switch(device, switch):
    x, router, gate_up, down = normal(device, (9, 64), (1, 64), (1, 128, 64), (1, 64, 64))
    gate, up = (x.double() @ gate_up[0].double().T).chunk(2, -1)
    expected = (torch.nn.functional.silu(gate) * up) @ down[0].double().T
    with torch.no_grad():
        assert precision(evt.nn.Mixture(router, gate_up, down, top=1)(x), expected) == switch


def packed(values):
    values = torch.nn.functional.pad(values, (0, values.shape[-1] % 2)).long() & 15
    return (values[..., ::2] | values[..., 1::2] << 4).to(torch.uint8)


@evt.epilogue
def narrowed(acc):
    return (acc / 64).to("s4"), (acc / 64).to("u4"), acc


def test_four_bit_inputs_and_outputs(device):
    generator = torch.Generator().manual_seed(0)
    a = torch.randint(0, 16, (19, 70), generator=generator).to(device)
    b = torch.randint(-8, 8, (45, 70), generator=generator).to(device)
    acc = a.double() @ b.double().T
    signed, unsigned, found = narrowed(
        packed(a), packed(b), read_as=("u4", "s4"), out_dtype=torch.float32
    )
    assert torch.equal(found.double(), acc)
    assert torch.equal(signed, packed((acc / 64).round().clamp(-8, 7)))
    assert torch.equal(unsigned, packed((acc / 64).round().clamp(0, 15)))

    square = b.double() @ b.double().T
    assert torch.equal(evt.scaled_acc(packed(b), packed(b), read_as="s4").double(), square)
    out = torch.empty(45, 23, dtype=torch.uint8, device=device)
    evt.requantize(
        packed(b), packed(b), read_as="s4", scale=1 / 64, activation="relu", out=out, out_dtype="u4"
    )
    assert torch.equal(out, packed((square / 64).round().clamp(0, 15)))


def test_a_choice_that_does_not_fit_is_refused():
    x = torch.ones(2, 8)
    with pytest.raises(ValueError, match="`read_as`: expected 'exact'"):
        evt.scaled_acc(x, x, read_as=("exact", "s4"))
    with pytest.raises(TypeError, match="`b`: expected float32, as `read_as` is 'exact'"):
        evt.scaled_acc(x, x.bfloat16(), read_as="exact")
    with pytest.raises(TypeError, match="`a`: expected uint8"):
        evt.scaled_acc(x, x, read_as="s4")
