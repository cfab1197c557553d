"""Fused GEMM epilogues for NVIDIA GPUs since Ampere.

`@evt.epilogue` makes one kernel of a product and a function of its elements. Each prebuilt fusion
is a function too, such as `evt.gated_act`; `help` on one lists its arguments. CUDA arrays run on
the GPU and all others on the CPU back end. With PyTorch installed there are also `patch`,
`scaled_mm`, `grouped_mm`, `conv2d`, `quantize`, `PackedWeight`, `linear_cross_entropy` and the
layers of `evt.nn`.
"""

from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import NoReturn as _NoReturn

from . import _native
from ._functions.plans import explain, precompile, tune, use_tuning
from ._launch.arrays import HAS_TORCH as _HAS_TORCH
from ._native import *  # noqa: F403
from ._trace.decorator import Epilogue, epilogue
from ._trace.elementwise import (
    activate,
    atan2,
    backward,
    ceil,
    clamp,
    cos,
    erf,
    exp,
    exp2,
    expm1,
    floor,
    gelu,
    leaky_relu,
    log,
    log1p,
    log2,
    maximum,
    minimum,
    reciprocal,
    relu,
    rsqrt,
    scale_of_amax,
    sigmoid,
    silu,
    sin,
    sqrt,
    tanh,
    trunc,
    where,
)
from ._trace.elementwise import round as round
from ._trace.operands import Acc, DiagonalBlocks, In, InOut, PerCol, PerRow, Scalar, Seed, Table
from ._trace.structured import (
    amax,
    argmax,
    argmin,
    block_quantize,
    block_sum,
    col_index,
    dropout,
    join_pairs,
    logsumexp,
    rope,
    row_index,
    split_pairs,
    sum_of_squares,
    top_k_softmax,
    uniform,
)
from ._trace.structured import max as max
from ._trace.structured import min as min
from ._trace.structured import sum as sum
from ._trace.values import Bits, Result, Value

__version__ = _native.__version__
# It leaves out `max`, `min`, `round` and `sum`, so that `from evt import *` hides no built-in.
__all__ = [
    "Acc",
    "Bits",
    "DiagonalBlocks",
    "Epilogue",
    "In",
    "InOut",
    "PerCol",
    "PerRow",
    "Result",
    "Scalar",
    "Seed",
    "Table",
    "Value",
    "activate",
    "amax",
    "argmax",
    "argmin",
    "atan2",
    "backward",
    "block_quantize",
    "block_sum",
    "ceil",
    "clamp",
    "col_index",
    "cos",
    "dropout",
    "epilogue",
    "erf",
    "exp",
    "exp2",
    "explain",
    "expm1",
    "floor",
    "gelu",
    "join_pairs",
    "leaky_relu",
    "log",
    "log1p",
    "log2",
    "logsumexp",
    "maximum",
    "minimum",
    "precompile",
    "reciprocal",
    "relu",
    "rope",
    "row_index",
    "rsqrt",
    "scale_of_amax",
    "sigmoid",
    "silu",
    "sin",
    "split_pairs",
    "sqrt",
    "sum_of_squares",
    "tanh",
    "top_k_softmax",
    "trunc",
    "tune",
    "uniform",
    "use_tuning",
    "where",
]
__all__ += _native.__all__

_OF_TORCH = [
    "PackedWeight",
    "PatchReport",
    "choose_experts",
    "combine_experts",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "from_pretrained",
    "group_by_expert",
    "grouped_mm",
    "linear_cross_entropy",
    "nn",
    "patch",
    "quantize",
    "quantize_both",
    "reorder_filter",
    "rms_norm",
    "scaled_mm",
]

if _HAS_TORCH:
    from . import _autograd as _autograd
    from . import nn as nn
    from ._convolution import conv1d as conv1d
    from ._convolution import conv2d as conv2d
    from ._convolution import conv3d as conv3d
    from ._convolution import conv_transpose1d as conv_transpose1d
    from ._convolution import conv_transpose2d as conv_transpose2d
    from ._convolution import conv_transpose3d as conv_transpose3d
    from ._convolution.layouts import reorder_filter as reorder_filter
    from ._drop_ins.grouped_mm import grouped_mm as grouped_mm
    from ._drop_ins.scaled_mm import scaled_mm as scaled_mm
    from ._loss import linear_cross_entropy as linear_cross_entropy
    from ._packed import PackedWeight as PackedWeight
    from ._patch import PatchReport as PatchReport
    from ._patch import from_pretrained as from_pretrained
    from ._patch import patch as patch
    from ._routines.experts import choose_experts as choose_experts
    from ._routines.experts import combine_experts as combine_experts
    from ._routines.experts import group_by_expert as group_by_expert
    from ._routines.rows import quantize as quantize
    from ._routines.rows import rms_norm as rms_norm
    from ._routines.tiles import quantize_both as quantize_both

    __all__ += _OF_TORCH

if not _TYPE_CHECKING:

    def __getattr__(name: str) -> _NoReturn:
        if name in _OF_TORCH:
            raise AttributeError(f"evt.{name} needs PyTorch, which is not installed")
        raise AttributeError(f"module 'evt' has no attribute {name!r}")
