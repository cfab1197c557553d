"""The back end that `torch.compile` finds by the name "evt", and its pass."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch._inductor
from torch._inductor import config
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files
from torch.fx import Graph, GraphModule, Node

from .. import __version__
from .._torch.tensors import allows_tf32, allows_tf32_convolutions
from . import convolutions, products
from .nodes import Unfit, aten, family, writes
from .rewrite import ProductBuilder, rewrite
from .worth import best_tail, check_size

_LOG = logging.getLogger("evt.compile")
_TESTING = "evt.testing"
#: It runs once autograd has made its graphs and attention has been recognised, and before
#: Inductor's own patterns put nodes that only it can read in place of products.
_HOOK = "post_grad_custom_pre_pass"


def compile_graph(
    module: GraphModule,
    inputs: list[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """Compiles with Inductor, which gets `mode` and all `options` but evt's own."""
    settings = dict(torch._inductor.list_mode_options(mode) if mode else {})
    settings |= {name.replace("-", "_"): value for name, value in (options or {}).items()}
    is_testing = settings.pop(_TESTING, False)
    if not isinstance(is_testing, bool):
        raise TypeError(f"`{_TESTING}`: expected True or False, found {is_testing!r}")
    if unknown := sorted(set(settings) - set(torch._inductor.list_options())):
        raise ValueError(
            f"`options`: expected {_TESTING!r} or one of torch._inductor.list_options(), "
            f"found {unknown[0]!r}"
        )
    settings[_HOOK] = _Pass(is_testing, settings.get(_HOOK, getattr(config, _HOOK)))
    return torch._inductor.compile(module, inputs, settings)


class _Pass(CustomGraphPass):
    """`earlier` is the user's own pass, whose place this one takes."""

    def __init__(self, is_testing: bool, earlier: Callable[[Graph], None] | None) -> None:
        self._is_testing, self._earlier = is_testing, earlier

    def __call__(self, graph: Graph) -> None:
        if self._earlier is not None:
            self._earlier(graph)
        fuse(graph, self._is_testing)

    def uuid(self) -> Any:
        """Inductor's key has the graph, its own settings and the GPU. This is the rest."""
        theirs = self._earlier.uuid() if isinstance(self._earlier, CustomGraphPass) else None
        if self._earlier is not None and not theirs:
            return None
        sources = tuple(sorted(map(str, Path(__file__).parent.glob("*.py"))))
        ours = get_hash_for_files(sources, __version__)
        return ours, self._is_testing, allows_tf32(), allows_tf32_convolutions(), theirs


def fuse(graph: Graph, is_testing: bool) -> None:
    """Fuses each product that is worth it, and logs what became of each."""
    obstacle = ""
    if config.emulate_precision_casts:
        obstacle = "`emulate_precision_casts` asks for a rounding after every operator"
    for node in list(graph.nodes):
        # Inductor's graphs write last. In any other, moving a read could change what it finds.
        if writes(node):
            obstacle = f"it follows {node}, which writes in place"
        if family(node) not in products.READERS and family(node) is not aten.convolution:
            continue
        name = _describe(node)
        try:
            if obstacle:
                raise Unfit(obstacle)
            _LOG.info("fused %s: %s", name, _fuse_one(node, is_testing))
        except Unfit as reason:
            _LOG.info("left %s: %s", name, reason)


def _fuse_one(node: Node, is_testing: bool) -> str:
    if family(node) is aten.convolution:
        product = convolutions.read(node)
        products.check(product, is_testing, allows_tf32_convolutions())
        if not is_testing:
            convolutions.check_speed(product)
        return rewrite(convolutions.longest_tail(product), convolutions.ConvolutionBuilder)
    product = products.READERS[family(node)](node)
    products.check(product, is_testing, allows_tf32())
    if not is_testing:
        check_size(product)
    return rewrite(best_tail(product), ProductBuilder)


def _describe(node: Node) -> str:
    modules = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    shape = list(getattr(node.meta.get("val"), "shape", ()))
    return f"{node} {shape}" + (f" of {modules[-1]}" if modules else "")
