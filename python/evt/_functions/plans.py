"""What happens before a launch: planning, tuning and compiling."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar

from .. import _native
from .._catalogue.compiler import OnDemand
from .._launch import Launch, intercepted
from .._launch.arrays import HAS_TORCH
from . import TUNING

if HAS_TORCH:
    import torch

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


@contextlib.contextmanager
def _intercepted(interceptor: Callable[[Launch], None]) -> Iterator[None]:
    """A backward pass on a GPU would otherwise launch from another thread."""
    alone = (
        torch.autograd.set_multithreading_enabled(False) if HAS_TORCH else contextlib.nullcontext()
    )
    with alone, intercepted(interceptor):
        yield


def explain(
    function: Callable[_Arguments, object],
    /,
    *arguments: _Arguments.args,
    **keywords: _Arguments.kwargs,
) -> str:
    """The plan of each of evt's launches in this call: its tile, schedule and any slow route.

    `function` may be evt's or any that calls those. They launch nothing, so within it their results
    hold no values.
    """
    plans = []
    with _intercepted(lambda launch: plans.append(launch.kernel.explain(*launch[1:]))):
        function(*arguments, **keywords)
    return "\n".join(_some(plans, "explain"))


def use_tuning(path: str | os.PathLike[str] | None) -> None:
    """Has all later calls follow the choices in a tuning file, or with None the cost model alone.

    The file need not exist yet, and is the same as that of Rust's `Tuner`.
    """
    TUNING.use(path)


def tune(
    function: Callable[_Arguments, _Result],
    /,
    *arguments: _Arguments.args,
    **keywords: _Arguments.kwargs,
) -> _Result:
    """Makes the call. Each of evt's launches in it that has no saved choice is tuned first.

    Tuning times the candidates on scratch outputs, and saves the fastest to `use_tuning`'s file.
    """
    if TUNING.path is None:
        raise RuntimeError("tune needs a file for its choices: call evt.use_tuning(path) first")

    def tune_and_run(launch: Launch) -> None:
        if launch.place is not None:
            # Without the compiler, the tuner makes do with the tiles at hand.
            with contextlib.suppress(RuntimeError):
                _compile_ahead([launch])
        launch.kernel.tune(*launch[1:])
        launch.kernel.run(*launch[1:])

    with _intercepted(tune_and_run):
        return function(*arguments, **keywords)


def precompile(
    function: Callable[_Arguments, object],
    /,
    *arguments: _Arguments.args,
    **keywords: _Arguments.kwargs,
) -> None:
    """Compiles into the cache all GPU kernels that this call could need at any size.

    `function` may be evt's or any that calls those, such as a model. They launch nothing, so within
    it their results hold no values. Arrays on the CPU serve as well, and then no GPU is needed.
    It uses every core, and shows a progress bar on a terminal.
    """
    launches: list[Launch] = []
    with _intercepted(launches.append):
        function(*arguments, **keywords)
    _compile_ahead(_some(launches, "precompile"))


def _compile_ahead(launches: list[Launch]) -> None:
    def compiled(kernel: Any) -> Any:
        return kernel.compiled(False) if isinstance(kernel, OnDemand) else kernel

    wanted = {(launch.kernel, launch.options[0]) for launch in launches}
    with ThreadPoolExecutor() as pool:
        kernels = set(pool.map(lambda pair: (compiled(pair[0]), pair[1]), wanted))
    # Another module's kernels are of its own class, and were all compiled with it.
    ours = type(_native._fusions[0].lines[0].kernel)
    gpu = next((launch.place[0] for launch in launches if launch.place), None)
    _native._compile_ahead([pair for pair in kernels if type(pair[0]) is ours], gpu)


def _some(items: list[_Result], caller: str) -> list[_Result]:
    if not items:
        raise ValueError(
            f"{caller} saw no launch of evt's: it needs an eager call, on CPU or CUDA arrays"
        )
    return items
