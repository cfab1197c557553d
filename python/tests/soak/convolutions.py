"""A random convolution: under a tree, or alone with its gradients."""

import random

import torch
from torch import Tensor
from torch.nn import functional

import evt
from oracle import f64

from .inputs import Kind
from .products import options
from .trees import Tree, compare


class _Convolution:
    def __init__(self, kind: Kind, draw: random.Random, device: str, drawn: dict, unit=1) -> None:
        """The result's channels are a multiple of `unit`."""
        self._kind, self._draw, self._device = kind, draw, device
        rank, is_transposed = draw.choice([1, 2, 2, 2, 3]), draw.random() < 0.35
        groups = draw.choice([1, 1, 1, 2, 3, 8]) if unit == 1 else 1
        widths = [1, 3, 8, 16, 24, 64, 72, 128, 200][: 9 if groups < 8 else 5]
        ins, outs = draw.choice(widths) * kind.per_byte, draw.choice(widths) * unit * kind.per_byte
        taps, stride, dilation = (
            [draw.choice(choices) for _ in range(rank)]
            for choices in ([1, 2, 3, 3, 5][: 7 - rank], [1, 1, 2, 3], [1, 1, 2])
        )
        reach = [(each - 1) * step for each, step in zip(taps, dilation, strict=True)]
        padding = [draw.randint(0, each // 2 if is_transposed else each + 1) for each in reach]
        most = [200, 20, 6][rank - 1] // (1 + is_transposed)
        sides = [draw.randint(1, most) + each * (not is_transposed) for each in reach]
        self.settings = {"stride": stride, "padding": padding, "dilation": dilation}
        self.settings["groups"] = groups
        if is_transposed:
            self.settings["output_padding"] = [draw.randrange(each) for each in stride]
        self.name = f"conv{'_transpose' * is_transposed}{rank}d"
        self.image = kind.values(0, draw.randint(1, 3), groups * ins, *sides)
        channels = (groups * ins, outs) if is_transposed else (groups * outs, ins)
        self.weight = kind.values(1, *channels, *taps)
        drawn |= {"call": self.name, "image": self.image.shape, "weight": self.weight.shape}
        drawn |= self.settings

    def in_float64(self, image: Tensor, weight: Tensor) -> Tensor:
        return getattr(functional, self.name)(image, weight, **self.settings)

    def placed(self, tensor: Tensor) -> Tensor:
        """With its channels first or last."""
        axis = self._draw.choice([1, -1, -1])
        return tensor.movedim(1, axis).contiguous().to(self._device).movedim(axis, 1)

    def inputs(self) -> list[Tensor]:
        sides = enumerate((self.image, self.weight))
        return [self.placed(self._kind.encode(side, values, 1)) for side, values in sides]

    def run(self, image: Tensor, weight: Tensor, **keywords):
        return getattr(evt, self.name)(
            image, weight, **self.settings, **self._kind.keywords, **keywords
        )


def _as_matrix(image: Tensor) -> Tensor:
    return image.movedim(1, -1).flatten(0, -2)


def check(tree: Tree, kind: Kind, draw: random.Random, device: str, drawn: dict) -> None:
    convolution = _Convolution(kind, draw, device, drawn, 1 + tree.is_gated)
    product = convolution.in_float64(convolution.image, convolution.weight)
    (images, channels, *pixels), acc = product.shape, _as_matrix(product)[None]
    shapes = {"s": (), "r": (images, *pixels), "c": (channels,), "x": product.shape}
    s, r, c, x, alpha = tree.operands(draw, acc, **shapes).values()
    results = tree.results(acc, alpha, s, r.reshape(-1, 1), c, _as_matrix(x))

    inputs, chosen = convolution.inputs(), options(draw)
    given = {"s": s.to(device), "r": r.to(device), "c": c.to(device), "x": convolution.placed(x)}
    drawn |= chosen | {"strides": [each.stride() for each in (*inputs, given["x"])]}
    found = convolution.run(
        *inputs, epilogue=tree.epilogue, out_dtype=tree.out_dtype, alpha=alpha, **given, **chosen
    )
    for each, result in zip(found, results, strict=True):
        if result.fold is None:
            compare("a matrix", _as_matrix(each), result.values[0])
        else:
            axes = {None: (0, 1, 2), 0: (0, 1), -1: (0, 2)}[result.axis]
            wanted, terms = result.folded(torch.tensor(True), axes)
            compare(f"{result.fold} of axis {result.axis}", each.flatten(), wanted.flatten(), terms)


def check_gradients(_: Tree, kind: Kind, draw: random.Random, device: str, drawn: dict) -> None:
    """Every sum is exact, so each result is rounded just once."""
    convolution = _Convolution(kind, draw, device, drawn)
    wide = [each.clone().requires_grad_() for each in (convolution.image, convolution.weight)]
    ours = [each.requires_grad_() for each in convolution.inputs()]
    drawn["strides"] = [each.stride() for each in ours]
    expected, found = convolution.in_float64(*wide), convolution.run(*ours)
    gradient = kind.values(0, *expected.shape)
    expected.backward(gradient)
    found.backward(convolution.placed(gradient.to(found.dtype)))
    pairs = [(found, expected), *((x.grad, y.grad) for x, y in zip(ours, wide, strict=True))]
    for name, (x, y) in zip(("the result", "the image's", "the weight's"), pairs, strict=True):
        assert torch.equal(f64(x), f64(y.to(x.dtype))), name
