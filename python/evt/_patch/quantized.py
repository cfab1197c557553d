"""What a linear layer or a set of experts becomes when its weights are quantised.

A module changes its class and stays the same object. It keeps a checkpoint's tensors under their
names and as they are, and holds beside them the scales in the kernels' form.
"""

from __future__ import annotations

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..nn import _epilogues, _experts, _formats
from ..nn._activations import matrix, result_dtype, unflatten
from ..nn._children import is_wrapped
from ..nn._projection import Activation, Projection, scaling_of
from ..nn._whole import concatenate
from . import stock

_SCALE_SUFFIXES = ("_scale", "_scale_inv")
_STATIC = ("input_scale", "activation_scale")
_INPUT_SCALES = {
    "rows": "a scale for each token",
    "blocks": "a scale for each 128 features of a token",
    "static": "a static scale for its input",
}
#: What `refresh` makes.
_DERIVED = ("scales", "_activation", "_first")


class Quantized(nn.Module):
    #: The names of its weights, and whether each is gates and then ups.
    WEIGHTS: ClassVar[dict[str, bool]]
    #: What `quantize=` was, unless a checkpoint came quantised.
    format: str
    scales: dict[str, Any]

    @classmethod
    def obstacle(cls, module: Any) -> str | None:
        """Why a module that computes the same cannot become one of these."""
        if is_wrapped(module):
            return "it has had its call wrapped"
        if "parametrizations" in module._modules or any(
            module._parameters.get(name) is None for name in cls.WEIGHTS
        ):
            return "it computes its weight or its bias"
        return None

    @classmethod
    def take_over(cls, module: Any, format: str) -> None:
        """`module` has weights of 8 bits, and their scales."""
        module.__class__, module.format = cls, format
        for name, parameter in module.named_parameters(recurse=False):
            if name != "bias":
                parameter.requires_grad_(False)
        module.refresh()

    def scale_name(self, weight: str) -> str:
        return next(weight + end for end in _SCALE_SUFFIXES if hasattr(self, weight + end))

    def read_scales(self, weight: str) -> Any:
        statics = [getattr(self, name, None) for name in _STATIC]
        static = next((each for each in statics if each is not None), None)
        name = self.scale_name(weight)
        tensors = getattr(self, name), getattr(self, weight)
        return _formats.read(name, *tensors, static, self.WEIGHTS[weight])

    def refresh(self) -> None:
        with torch.inference_mode(False), torch.no_grad():
            self.scales = {weight: self.read_scales(weight) for weight in self.WEIGHTS}

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()  # type: ignore[no-untyped-call]
        return {name: value for name, value in state.items() if name not in _DERIVED}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self.refresh()

    def summary(self) -> str:
        scales = next(reversed(self.scales.values()))
        dtype = str(scales.dtype).removeprefix("torch.")
        return f"in {dtype}, with {_INPUT_SCALES[scaling_of(scales)]}"

    def projection(self, weight: str) -> Projection:
        bias = self._parameters.get("bias")
        return Projection(getattr(self, weight), bias, self.scales[weight])

    @classmethod
    def quantized(cls, weight: str, floats: Tensor, by_block: bool, dtype: torch.dtype) -> Any:
        """`floats` in 8 bits, and their scales. No scale serves both gates and ups."""
        if floats.ndim == 3:
            each = [cls.quantized(weight, expert, by_block, dtype) for expert in floats]
            return [concatenate([x[None] for x in tensors]) for tensors in zip(*each, strict=True)]
        halves = floats.chunk(2 if cls.WEIGHTS[weight] else 1)
        each = [_formats.quantize(half, by_block, dtype) for half in halves]
        return [concatenate(tensors) for tensors in zip(*each, strict=True)]

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        """A cast of the model changes only the bias."""
        move = _formats.sparing(fn, lambda tensor: tensor is not self._parameters.get("bias"))
        super()._apply(move, recurse)  # type: ignore[no-untyped-call]
        self.refresh()
        return self

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Floats are quantised as they come, where a plain copy would lose their scales."""
        for weight in self.WEIGHTS:
            name, own = self.scale_name(weight), getattr(self, weight)
            found = state.get(prefix + weight)
            if found is None or found.dtype == own.dtype or found.shape != own.shape:
                continue
            scale = getattr(self, name)
            # The scales of gates and ups that are one block each read as those of rows.
            by_block = self.scales[weight].by_block or self.format == "fp8-block"
            is_float = found.is_floating_point() and found.element_size() > 1
            new = self.quantized(weight, found, by_block, scale.dtype) if is_float else None
            if new is None or (new[0].dtype, new[1].shape) != (own.dtype, scale.shape):
                raise RuntimeError(f"`{prefix}{weight}`: expected {own.dtype}, found {found.dtype}")
            state[prefix + weight], state[prefix + name] = new
        super()._load_from_state_dict(state, prefix, *rest)
        self.refresh()

    def _needs_floats(self, x: Tensor, other: Tensor | None) -> bool:
        is_tracked = x.requires_grad or (other is not None and other.requires_grad)
        return is_tracked and torch.is_grad_enabled()


class QuantizedLinear(Quantized, nn.Linear):
    """Where a gradient is wanted, it multiplies by its weight in floats and does not round `x`."""

    WEIGHTS: ClassVar = {"weight": False}

    def forward(self, x: Tensor) -> Tensor:
        projection, dtype = self.projection("weight"), result_dtype(x)
        if self._needs_floats(x, self.bias):
            return functional.linear(x, projection.floats(x.dtype), self.bias)
        a = projection.prepare(matrix(x, self.in_features))
        return unflatten(projection.multiply(_epilogues.linear, a, out_dtype=dtype), x)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, dtype={self.weight.dtype}"


class QuantizedExperts(Quantized):
    WEIGHTS: ClassVar = {"gate_up_proj": True, "down_proj": False}
    act_fn: nn.Module

    @classmethod
    def obstacle(cls, module: Any) -> str | None:
        if getattr(module, "_is_expert_parallel", False):
            return "its experts are divided among ranks"
        activation = stock.ExpectedActivation(module).find(module)
        return super().obstacle(module) or stock.first_reason(activation)

    def refresh(self) -> None:
        super().refresh()
        self._activation = stock.ExpectedActivation(self)
        name = self._activation.function
        self._first = Activation(_epilogues.NO_NORM, name, True, self.scales["down_proj"])

    def forward(self, x: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
        products = self.projection("gate_up_proj"), self.projection("down_proj")
        if not self._needs_floats(x, weights) and self._activation.find(self) is self.act_fn:
            return _experts.mix(products, self._first, x, chosen, weights)
        total = torch.zeros_like(x)
        for expert in chosen.unique().tolist():
            tokens, ranks = torch.where(chosen == expert)
            gate_up, down = (each.floats(x.dtype, expert) for each in products)
            gates, ups = functional.linear(x[tokens], gate_up).chunk(2, -1)
            y = functional.linear(self.act_fn(gates) * ups, down) * weights[tokens, ranks, None]
            total = total.index_add(0, tokens, y.to(x.dtype))
        return total
