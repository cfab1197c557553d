"""Fused GEMM epilogues for NVIDIA Hopper.

`@evt.epilogue` makes one kernel of a product and a function of its elements. Each prebuilt fusion
is a function too, such as `evt.gated_act`; `help` on one lists its arguments. CUDA arrays run on
the GPU and all others on the CPU back end. With PyTorch installed there are also `patch`,
`scaled_mm`, `grouped_mm` and the layers of `evt.nn`.
"""

from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import NoReturn as _NoReturn

from . import _call, _native
from ._native import *  # noqa: F403
from ._plans import explain, precompile, tune, use_tuning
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

if _call.HAS_TORCH:
    from . import nn
    from ._grouped_mm import grouped_mm
    from ._patch import PatchReport, patch
    from ._scaled_mm import scaled_mm

    __all__ += ["PatchReport", "grouped_mm", "nn", "patch", "scaled_mm"]

if not _TYPE_CHECKING:

    def __getattr__(name: str) -> _NoReturn:
        if name in ("PatchReport", "grouped_mm", "nn", "patch", "scaled_mm"):
            raise AttributeError(f"evt.{name} needs PyTorch, which is not installed")
        raise AttributeError(f"module 'evt' has no attribute {name!r}")
