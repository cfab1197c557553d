"""A mixture of gated experts, from the router to the sum."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._catalogue import MOST_CHOSEN, MOST_EXPERTS
from .._packed import PackedWeight
from . import _epilogues, _formats
from ._activations import activate, autocast_dtype, matrix, unflatten
from ._checkpoint import FP8
from ._experts import mix, route, route_for_training
from ._projection import Activation, Projection
from ._recipe import Fp8Recipe, _Scaler, check_for_experts
from ._trained import rows_of
from ._weights import weights_of

_WEIGHTS = ("gate_up", "down")
#: Of the state dict, which holds packed weights as the kernels read them.
_FORMAT = 1


class Mixture(torch.nn.Module):
    """Each token's `top` of E gated MLPs, weighted by the softmax of their logits.

    It never waits for the device, gives the same bits in every run, and for inference is six
    launches. It shares its tensors' memory, and its input is bfloat16 or float16.

    Args:
        router: E x H, in the type of the input.
        gate_up: For each expert 2I x H, gates and then ups: floats, e4m3 or an `evt.PackedWeight`.
        down: For each expert H x I, in any of those.
        top: How many experts each token has.
        activation: Any that the fusions take, with no fields.
        over_all: Whether the softmax is over all the experts, and not only a token's own.
        gate_up_scale: For each expert in e4m3, any scales that `Fp8Linear` takes.
        down_scale: The same.
        first_expert: Where `gate_up` and `down` start among the router's experts, if ranks divide
            those. Other experts add nothing, so the ranks' results sum to the whole.
        trainable: Makes parameters of the three tensors, which must be floats.
        recipe: How trainable experts train in fp8. Its scaling must be "block".
    """

    router: Tensor
    gate_up: Tensor
    down: Tensor
    format: Tensor

    def __init__(
        self,
        router: Tensor,
        gate_up: Tensor | PackedWeight,
        down: Tensor | PackedWeight,
        top: int,
        *,
        activation: str = "silu",
        over_all: bool = False,
        gate_up_scale: Tensor | None = None,
        down_scale: Tensor | None = None,
        first_expert: int = 0,
        trainable: bool = False,
        recipe: Fp8Recipe | None = None,
    ) -> None:
        super().__init__()
        activate(torch.zeros(()), activation)
        self.top, self.activation, self.first_expert = top, activation, first_expert
        self.over_all = over_all
        #: The bits and the K of each weight that is packed.
        self._packed: dict[str, tuple[int, int]] = {}
        _check_sizes(router, gate_up, down, top, first_expert)
        self.register_buffer("format", torch.tensor(_FORMAT, device=router.device))
        self._scaler = _Scaler(recipe) if trainable else None
        check_for_experts(recipe, trainable)
        self._keep("router", router)
        for name, weight, scale in zip(
            _WEIGHTS, (gate_up, down), (gate_up_scale, down_scale), strict=True
        ):
            order = None
            if (scale is not None) != (isinstance(weight, Tensor) and weight.dtype == FP8):
                raise ValueError(f"`{name}_scale`: expected it with e4m3 weights, and no others")
            if isinstance(weight, PackedWeight):
                self._packed[name] = weight.bits, weight.columns
                weight, scale, order = weight[:3]
            elif scale is not None:
                if scale.ndim == 0 or len(scale) != len(weight):
                    raise ValueError(f"`{name}_scale`: expected {len(weight)} experts' scales")
                read = _formats.read(f"{name}_scale", scale, weight, None, name == "gate_up")
                scale = read.weight.detach()
            if trainable and scale is not None:
                raise TypeError(f"`{name}`: expected floats to train, found a quantised weight")
            self._keep(name, weight)
            for suffix, tensor in (("_scale", scale), ("_order", order)):
                self.register_buffer(name + suffix, tensor)
        self._prepare()

    def _keep(self, name: str, tensor: Tensor) -> None:
        if self._scaler is None:
            self.register_buffer(name, tensor.detach())
        else:
            is_parameter = isinstance(tensor, torch.nn.Parameter)
            setattr(self, name, tensor if is_parameter else torch.nn.Parameter(tensor.detach()))

    def _prepare(self) -> None:
        down = self._projection("down").scales
        self._first = Activation(_epilogues.NO_NORM, self.activation, True, down)

    def _projection(self, name: str) -> Projection:
        weight, scale = getattr(self, name), getattr(self, f"{name}_scale")
        if name in self._packed:
            order = getattr(self, f"{name}_order")
            return Projection(weight, None, _formats.Packing(scale, order, *self._packed[name]))
        scales = None if scale is None else _formats.Scales(scale, scale.ndim == 3, weight.dtype)
        return Projection(weight, None, scales)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()  # type: ignore[no-untyped-call]
        return {name: value for name, value in state.items() if name != "_first"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._prepare()

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        """A cast of the model leaves quantised weights and their scales as they are."""
        kept = [x for name, x in self.named_buffers() if x.dtype == FP8 or name.endswith("_scale")]
        move = _formats.sparing(fn, lambda tensor: any(tensor is each for each in kept))
        return super()._apply(move, recurse)  # type: ignore[no-untyped-call]

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        if (found := state.get(f"{prefix}format", torch.tensor(_FORMAT)).tolist()) != _FORMAT:
            raise RuntimeError(f"`{prefix}format`: expected {_FORMAT}, found {found}: upgrade evt")
        for name in _WEIGHTS:
            own, given = getattr(self, name).dtype, state.get(prefix + name)
            is_quantised = getattr(self, f"{name}_scale") is not None
            if given is not None and given.dtype != own and (is_quantised or given.itemsize == 1):
                raise RuntimeError(f"`{prefix}{name}`: expected {own}, found {given.dtype}")
        super()._load_from_state_dict(state, prefix, *rest)

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """`x` of ... x H gives the same shape, with any `residual` added."""
        rows = matrix(x, self.router.shape[1])
        choose = route if self._scaler is None else route_for_training
        chosen, weights = choose(rows, self.router, self.top, self.over_all)
        return self.experts(x, unflatten(chosen, x), unflatten(weights, x), residual)

    def experts(
        self, x: Tensor, chosen: Tensor, weights: Tensor, residual: Tensor | None = None
    ) -> Tensor:
        """The same for another router's `chosen` experts and their `weights`, each ... x k."""
        rows = matrix(x, self.router.shape[1])
        for name, tensor in (("chosen", chosen), ("residual", residual)):
            if tensor is not None and tensor.shape[:-1] != x.shape[:-1]:
                expected, found = list(x.shape[:-1]), list(tensor.shape[:-1])
                raise ValueError(f"`{name}`: expected the tokens {expected} of `x`, found {found}")
        chosen = chosen - self.first_expert if self.first_expert else chosen
        if self._scaler is not None:
            return self._trained(x, chosen, weights, residual, self._scaler)
        products = self._projection("gate_up"), self._projection("down")
        return mix(products, self._first, rows, chosen, weights, residual)

    def _trained(
        self, x: Tensor, chosen: Tensor, weights: Tensor, residual: Tensor | None, scaler: _Scaler
    ) -> Tensor:
        from . import _training

        rows = rows_of(x, self.router)
        if autocast_dtype(x) is None and not rows.dtype == self.down.dtype != torch.float32:
            expected = "the experts' type, bfloat16 or float16, or else autocast"
            raise TypeError(f"`x`: expected {expected}, found {x.dtype} and {self.down.dtype}")
        chosen, weights = (each[None].flatten(0, -2) for each in (chosen, weights))
        products = weights_of([self.gate_up]), weights_of([self.down])
        y = unflatten(
            _training.mixture(
                rows, chosen, weights, *products, self.activation, scaler.settings(x)
            ),
            x,
        )
        return y if residual is None else y + residual

    def extra_repr(self) -> str:
        """The experts, and how many each token has."""
        return f"{self.top} of {len(self.router)} experts, {self.activation}"


def _check_sizes(router: Any, gate_up: Any, down: Any, top: Any, first: Any) -> None:
    shapes = {}
    for name, weight, axes in (("router", router, 2), ("gate_up", gate_up, 3), ("down", down, 3)):
        if isinstance(weight, PackedWeight) and axes == 3:
            shapes[name] = [*weight.codes.shape[:-1], weight.columns]
        elif isinstance(weight, Tensor):
            shapes[name] = list(weight.shape)
        else:
            raise TypeError(f"`{name}`: expected a tensor, found {type(weight).__name__}")
        if len(shapes[name]) != axes:
            raise ValueError(f"`{name}`: expected {axes} axes, found the shape {shapes[name]}")
    (everyone, hidden), (own, _, inner) = shapes["router"], shapes["down"]
    for name, shape in (("down", [own, hidden, inner]), ("gate_up", [own, 2 * inner, hidden])):
        if shapes[name] != shape:
            raise ValueError(f"`{name}`: expected the shape {shape}, found {shapes[name]}")
    if everyone > MOST_EXPERTS:
        raise ValueError(f"`router`: expected at most {MOST_EXPERTS} experts, found {everyone}")
    if type(top) is not int or not 0 < top <= min(everyone, MOST_CHOSEN):
        raise ValueError(f"`top`: expected 1 to {min(everyone, MOST_CHOSEN)}, found {top!r}")
    if type(first) is not int or not 0 <= first <= everyone - own:
        raise ValueError(
            f"`first_expert`: expected {own} experts to lie within the router's {everyone}, "
            f"found them to start at {first!r}"
        )
