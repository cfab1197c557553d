"""How a layer trains in fp8."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch._compile import _disable_dynamo

from .._routines.tiles import FP8

_SCALINGS = ("delayed", "row", "block")
#: The rows of a history. A column is one of a product's input, weight and gradient.
SEEN, PAST, USED, STEPS = range(4)
TENSORS = 3


@dataclass(frozen=True)
class Fp8Recipe:
    """Makes all three of a linear map's products fp8. Inputs and weights become e4m3 on each call.

    Args:
        scaling: "delayed" has a scale for each tensor, from its amax in earlier steps. "row" has
            one for each row of each product's factors. "block" has one for each 1x128 block, and
            for each 128x128 block of a weight.
        gradients: float8_e5m2 or float8_e4m3fn. By default only "delayed" has the first.
        history: How many steps "delayed" looks back.
    """

    scaling: Literal["delayed", "row", "block"] = "row"
    gradients: torch.dtype | None = None
    history: int = 16

    def __post_init__(self) -> None:
        if self.scaling not in _SCALINGS:
            raise ValueError(f"`scaling`: expected one of {_SCALINGS}, found {self.scaling!r}")
        if self.gradients not in (None, *FP8):
            expected = "float8_e5m2 or float8_e4m3fn"
            raise TypeError(f"`gradients`: expected {expected}, found {self.gradients}")
        if type(self.history) is not int or not 0 < self.history <= 2**16:
            raise ValueError(f"`history`: expected 1 to 65536 steps, found {self.history!r}")
        if self.scaling != "delayed" and self.history != Fp8Recipe.history:
            raise ValueError(f"`history`: expected none, as {self.scaling!r} has no use for one")


#: A recipe as `torch.compile` can pass it: its scaling, the gradients' type and any history.
Settings = tuple[str, torch.dtype, Tensor | None] | None


def check(recipe: Any) -> None:
    if recipe is not None and not isinstance(recipe, Fp8Recipe):
        raise TypeError(f"`recipe`: expected an evt.nn.Fp8Recipe, found {type(recipe).__name__}")


def check_for_experts(recipe: Fp8Recipe | None, is_trainable: bool = True) -> None:
    """The other recipes would give all experts' gradients the same scales."""
    if recipe is not None and not is_trainable:
        raise ValueError("`recipe`: expected None, unless the layer is `trainable`")
    if recipe is not None and recipe.scaling != "block":
        raise ValueError(
            f"`recipe`: expected 'block' scaling for experts, found {recipe.scaling!r}"
        )


class _Scaler:
    """One layer's recipe, and the amaxes that it remembers.

    Those are no buffer: each rank keeps its own, and a layer that has none measures afresh.
    """

    def __init__(self, recipe: Fp8Recipe | None = None, like: Tensor | None = None) -> None:
        check(recipe)
        self.recipe = recipe
        self._history: Tensor | None = None
        self.follow(like)

    def follow(self, like: Tensor | None) -> None:
        """Starts a history on the device of `like`, if it needs one and has none there."""
        if like is None or self.recipe is None or self.recipe.scaling != "delayed":
            return
        if self._history is None or self._history.device != like.device:
            self._start(self.recipe.history, like.device)

    # A compiled graph can write the history only if that is one of its inputs.
    @_disable_dynamo
    def _start(self, steps: int, device: torch.device) -> None:
        with torch.inference_mode(False):
            shape = STEPS + steps, 2 * TENSORS
            self._history = torch.zeros(shape, dtype=torch.float32, device=device)

    def settings(self, like: Tensor) -> Settings:
        if (recipe := self.recipe) is None:
            return None
        self.follow(like)
        usual = FP8[1] if recipe.scaling == "delayed" else FP8[0]
        return recipe.scaling, recipe.gradients or usual, self._history
