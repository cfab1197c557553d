"""AdamW in the epilogue of a weight's gradient, which is then never stored.

The weight is bfloat16 with no copy in float32. It is rounded up or down at random, so that steps
too small for its precision still add up.
"""

from typing import Any

import torch
from torch import Tensor

import evt

BETAS, EPSILON, DECAY = (0.9, 0.95), 1e-8, 0.1


@evt.epilogue
def adamw(
    gradient: evt.Value,
    weight: evt.InOut,
    mean: evt.InOut,
    variance: evt.InOut,
    rate: evt.Scalar,
    step_size: evt.Scalar,
    correction: evt.Scalar,
    seed: evt.Seed,
) -> None:
    first = BETAS[0] * mean + (1 - BETAS[0]) * gradient
    second = BETAS[1] * variance + (1 - BETAS[1]) * gradient * gradient
    mean.store(first)
    variance.store(second)
    change = step_size * first * evt.reciprocal(evt.sqrt(second * correction) + EPSILON)
    exact = weight * (1 - rate * DECAY) - change
    weight.store(exact.to(torch.bfloat16, "stochastic", evt.uniform(seed)))


class SelfTrainingLinear(torch.nn.Module):
    """Its backward pass is also its optimizer's step, so it cannot clip or accumulate gradients."""

    weight: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, weight: Tensor, rate: float) -> None:
        super().__init__()
        self.register_buffer("weight", weight.bfloat16())
        for name in ("mean", "variance"):
            self.register_buffer(name, torch.zeros_like(weight, dtype=torch.float32))
        self.rate, self.steps = rate, 0

    def forward(self, x: Tensor) -> Any:
        # Autograd calls `backward` only if some input requires a gradient.
        return _Step.apply(x if x.requires_grad else x.detach().requires_grad_(), self)  # type: ignore[no-untyped-call]

    def step(self, x: Tensor, dy: Tensor) -> None:
        self.steps += 1
        adamw(
            dy.mT,
            x.mT,
            weight=self.weight,
            mean=self.mean,
            variance=self.variance,
            rate=self.rate,
            step_size=self.rate / (1 - BETAS[0] ** self.steps),
            correction=1 / (1 - BETAS[1] ** self.steps),
            seed=self.steps,
        )


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: SelfTrainingLinear) -> Any:
        ctx.save_for_backward(x)
        ctx.layer = layer
        return evt.scaled_acc(x, layer.weight)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None]:
        dx = evt.scaled_acc(dy, ctx.layer.weight.mT)
        ctx.layer.step(*ctx.saved_tensors, dy)
        return dx, None


def main() -> None:
    """Each step is far under half of the weights' last place, so rounding to nearest loses it."""
    torch.manual_seed(0)
    device, rate = "cuda" if torch.cuda.is_available() else "cpu", 5e-4
    start = torch.ones(96, 64, device=device)
    layer, exact = SelfTrainingLinear(start, rate), start.double().requires_grad_()
    optimizer = torch.optim.AdamW([exact], rate, BETAS, EPSILON, DECAY)
    for _ in range(200):
        x, dy = (torch.randn(32, size, device=device).add(1).bfloat16() for size in (64, 96))
        layer(x).backward(dy)
        exact.grad = dy.double().mT @ x.double()
        optimizer.step()

    for name, theirs in (("mean", "exp_avg"), ("variance", "exp_avg_sq")):
        torch.testing.assert_close(
            getattr(layer, name), optimizer.state[exact][theirs].float(), rtol=1e-4, atol=0
        )
    moved, expected = ((each.double() - start).mean().item() for each in (layer.weight, exact))
    assert abs(moved / expected - 1) < 0.01
    print(f"the weights moved by {moved:.4f} on average, and by {expected:.4f} in float64")


if __name__ == "__main__":
    main()
