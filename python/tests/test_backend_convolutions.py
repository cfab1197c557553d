"""The back end on convolutions, with their batch norms, residuals and activations."""

import copy

import pytest
import torch
from torch import nn

from evt._backend.entry import compile_graph
from oracle import BF16, f64, normal
from test_backend import TESTING, counted


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = (
            nn.Conv2d(3, 16, 3, 2, 1, bias=False),
            nn.Conv2d(16, 16, 3, padding=1),
        )
        self.norms, self.up = (
            nn.ModuleList(nn.BatchNorm2d(16) for _ in range(2)),
            nn.ConvTranspose2d(16, 8, 2, 2),
        )
        for tensor in (
            x
            for norm in self.norms
            for x in (norm.weight, norm.bias, norm.running_mean, norm.running_var)
        ):
            nn.init.uniform_(tensor, 0.5, 1.5)

    def forward(self, x):
        x = nn.functional.max_pool2d(self.norms[0](self.first(x)).relu(), 2)
        return self.up((self.norms[1](self.second(x)) + x).relu())


@pytest.fixture(autouse=True)
def _fresh():
    torch.compiler.reset()


def test_a_batch_norm_needs_no_launch(device):
    model, x, graphs = Residual().to(device, BF16).eval(), normal(device, BF16, 2, 3, 16, 20), []
    options = {**TESTING, "post_grad_custom_post_pass": lambda graph: graphs.append(str(graph))}
    with torch.no_grad():
        found, launches = counted(torch.compile(model, backend=compile_graph, options=options), x)
        expected = copy.deepcopy(model).cpu().double()(f64(x))
    torch.testing.assert_close(f64(found), expected, rtol=0.02, atol=0.03)
    assert launches == 3
    assert found.is_contiguous()
    assert not any(
        word in graphs[0] for word in ("aten.convolution", "sqrt.default", "aten.relu", "aten.sub")
    )


def test_training(gpu):
    model, x = Residual().to(gpu, BF16), normal(gpu, BF16, 8, 3, 32, 32)
    twin = copy.deepcopy(model).cpu().double()
    found, launches = counted(torch.compile(model, backend=compile_graph), x)
    expected = twin(f64(x))
    for result in found, expected:
        result.square().mean().backward()
    assert launches == 3
    for ours, theirs in ((found, expected), (model.first.weight.grad, twin.first.weight.grad)):
        torch.testing.assert_close(
            f64(ours), theirs.detach(), rtol=0, atol=0.15 * theirs.abs().max().item()
        )
