"""Makes a module's functions from its kernels."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any

from .. import _catalogue
from .._catalogue import NUMBER_KINDS, Fusion, compiler, instances
from .._catalogue.geometry import KEYWORD
from .._launch.arrays import HAS_TORCH
from . import router
from .calls import call
from .signatures import docstring, keywords_of, signature

if HAS_TORCH:
    from torch import Tensor

    from .. import _torch
    from .._torch.shortcut import TORCH, context
    from .._torch.tensors import DTYPES, NARROW, WIDE


class Tuning:
    """The tuning file, which every module follows."""

    def __init__(self) -> None:
        self.path: str | None = None

    def use(self, path: str | os.PathLike[str] | None) -> None:
        path = None if path is None else os.path.abspath(path)
        for runtime in _RUNTIMES.values():
            runtime.use_tuning(path)
        self.path = path


TUNING = Tuning()
#: By namespace, the `Runtime` of `binding/src/module.rs`.
_RUNTIMES: dict[str, Any] = {}


def export(module: ModuleType, kernels: Sequence[Any], version: str, runtime: Any = None) -> None:
    """Fills an extension module, which calls this as it is imported."""
    namespace = module.__name__.partition(".")[0]
    if namespace != "evt" and version != (ours := sys.modules["evt"].__version__):
        raise ImportError(f"{namespace} was built with evt {version}, but {ours} is installed")
    if runtime is None:
        raise ImportError(f"{namespace} was built with an earlier evt: build it again")
    _RUNTIMES[namespace] = runtime
    runtime.use_tuning(TUNING.path)
    is_routine = {kernel: kernel.describe()["is_routine"] for kernel in kernels}
    fusions = _catalogue.read(namespace, [each for each in kernels if not is_routine[each]])
    routines = _catalogue.read(namespace, [each for each in kernels if is_routine[each]])
    vars(module).update({f"_{routine.name}": define(routine) for routine in routines})
    if namespace == "evt":
        fusions = [replace(fusion, make=instances.make) for fusion in fusions]
        _complete(module, fusions)
    vars(module).update({fusion.name: define(fusion) for fusion in fusions})
    names = [fusion.name for fusion in fusions]
    vars(module).update(__all__=names, __version__=version, _fusions=fusions)


def _complete(native: ModuleType, fusions: list[Fusion]) -> None:
    """Lets each product have every tile. The cost model knows nothing of the other fusions."""
    kit = compiler.kit()
    for fusion in fusions:
        for line in fusion.lines if fusion.takes_product else ():
            native._complete(line.kernel, instances.source(fusion, line), instances.FAMILY, kit)


def with_shortcut(
    namespace: str,
    name: str,
    long_way: Callable[[tuple[Any, ...], dict[str, Any]], Any],
    numbers: dict[str, str],
) -> Callable[..., Any]:
    """A function that calls `long_way` with its arguments, or else repeats an earlier launch.

    `numbers` has the keywords whose numbers go straight to an operand, and that operand's name.
    """
    shortcut = _RUNTIMES[namespace].shortcut(long_way, numbers, TORCH).call if HAS_TORCH else None

    def function(*arrays: Any, **named: Any) -> Any:
        state = context() if HAS_TORCH else None
        return long_way(arrays, named) if state is None else shortcut(state, arrays, named)  # type: ignore[misc]

    # Compilers limit how often one code object is specialised, so each function gets its own.
    function.__code__ = function.__code__.replace(co_name=name)
    return function


def define(fusion: Fusion) -> Callable[..., Any]:
    """The fusion's function. Its operator is defined too, unless an equal fusion's has been."""
    first = _catalogue.FUSIONS.setdefault((fusion.namespace, fusion.operator), fusion)
    if HAS_TORCH and first is fusion:
        _torch.register(fusion)
    keywords = list(keywords_of(fusion))
    known = frozenset(keyword.name for keyword in keywords)
    positional = tuple(keyword.name for keyword in keywords[: 2 if fusion.takes_product else 1])

    own_name = fusion.operator if fusion.namespace == "evt" else None

    def long_way(arrays: tuple[Any, ...], named: dict[str, Any]) -> Any:
        if len(arrays) > len(positional):
            raise TypeError(f"{fusion.name} takes only {', '.join(positional)} by position")
        given = {positional[at]: array for at, array in enumerate(arrays) if array is not None}
        for name, value in named.items():
            if (name not in known and name != KEYWORD) or name in given:
                problem = "a second" if name in given else "the unexpected"
                raise TypeError(f"{fusion.name} got {problem} argument `{name}`")
            if value is not None:
                given[name] = value
        if own_name == "top_k_router" and router.is_wide(given):
            return router.route(given)
        if own_name == "quantize_blocks" and HAS_TORCH and _is_for_quantize(given):
            x, dtype = given.pop("x"), given.pop("out_dtype", DTYPES["e4m3"])
            return sys.modules["evt"].quantize(x, dtype, scale="block", **given)
        return call(function, fusion, given)

    numbers = {x.keyword: x.name for x in fusion.lines[0].operands if x.kind in NUMBER_KINDS}
    function = with_shortcut(fusion.namespace, fusion.name, long_way, numbers)
    function.__name__ = function.__qualname__ = fusion.name
    function.__module__ = fusion.namespace
    function.__doc__ = docstring(fusion, keywords)
    vars(function)["__signature__"] = signature(keywords, positional)
    vars(function)["_fusion"] = fusion.namespace, fusion.operator
    return function


def _is_for_quantize(given: dict[str, Any]) -> bool:
    """Whether `evt.quantize` takes this call of `quantize_blocks`: to the same bits, and faster."""
    x, dtype = given.get("x"), given.get("out_dtype", DTYPES["e4m3"])
    is_usual = all(name in ("x", "out_dtype", "power_of_two") for name in given)
    if not (is_usual and isinstance(x, Tensor) and x.ndim == 2 and not x.requires_grad):
        return False
    is_flag = isinstance(given.get("power_of_two", False), bool)
    return is_flag and x.dtype in WIDE and dtype in NARROW
