"""Which tail of a product is worth taking, if any.

A fusion pays by the memory traffic that it saves: the product is no longer written and read back.
It can lose that by storing what Inductor would have kept in registers, by a slow route, or by
arithmetic that the mainloop does not hide. These rules are reasoned from that; only the least size
is measured.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from itertools import pairwise

from torch import Tensor
from torch.fx import Node

from .nodes import Size, Unfit, count, hint, is_inlined, is_view, value_of
from .products import Product
from .tails import Tail
from .terms import Term, cost, walk

#: TMA's unit of addresses and strides.
_ALIGNMENT = 16
#: Up to this, a result never leaves L2, and its fusion loses as often as it gains.
_SMALL_BYTES = 4 * 2**20
#: With less of K than one stage holds, a product is all epilogue.
_LEAST_DEPTH_BYTES = 128
#: Writing and reading back an element takes about as long as this many instructions, and
#: multiplying `_BYTES_PER_INSTRUCTION` of K hides one more.
_FREE_INSTRUCTIONS, _BYTES_PER_INSTRUCTION = 32, 64
#: More would spill registers, and take long to compile.
_MOST_STEPS, _MOST_OPERANDS = 48, 16
#: Each has buffers in shared memory, which leaves fewer stages.
_MOST_MATRICES = 6
#: Each group's rows are rounded up to whole tiles, which may add this much work at the most.
_TILE_ROWS, _MOST_PADDING = 128, 1 / 8


def check_size(product: Product) -> None:
    if _bytes(product.node) <= _SMALL_BYTES:
        raise Unfit("its result has 4 MiB or less, so a fusion would save too little")


def best_tail(product: Product) -> Tail:
    """Cuts the longest tail back a node at a time, and keeps the one that saves most."""
    _check_inputs(product)
    refused: set[Node] = set()
    best, most, reasons = None, 0, []
    while True:
        tail = Tail(product, refused)
        outputs, terms = tail.outputs(), _terms(tail)
        cut, reason = next(_faults(tail, outputs, terms), (None, ""))
        if cut is None:
            saved = _saved_bytes(tail, outputs, terms)
            best, most = (tail, saved) if saved > most else (best, most)
            cut, reason = _next_cut(tail, outputs)
        if not refused:
            reasons = [f"the tail ends at {node}, as {why}" for node, why in tail.stops.items()][:1]
            reasons.insert(0, reason)
        if cut is None or cut is product.node:
            break
        refused.add(cut)
    if best is None:
        raise Unfit("; ".join(reasons))
    return best


def _check_inputs(product: Product) -> None:
    a, b = value_of(product.a), value_of(product.b)
    if hint(a.shape[-1]) * a.itemsize < _LEAST_DEPTH_BYTES:
        raise Unfit(f"a K of {a.shape[-1]} is too short to hide an epilogue")
    if hint(b.shape[-1]) == 1:
        raise Unfit("it has one column")
    for node, depth in ((product.a, -1), (product.b, -2)):
        value = value_of(node)
        # Only 16-bit inputs can be read transposed.
        axes = (depth, -3 - depth) if value.itemsize == 2 else (depth,)
        if not any(_suits_tma(value, axis) for axis in axes):
            raise Unfit(f"evt would have to repack {node}")


def _suits_tma(value: Tensor, inner: int) -> bool:
    steps = [hint(step) for step in value.stride()]
    outer = [
        step
        for at, step in enumerate(steps)
        if at != inner % value.ndim and hint(value.shape[at]) > 1
    ]
    starts = (hint(value.storage_offset()), *outer)
    is_aligned = all(each * value.itemsize % _ALIGNMENT == 0 for each in starts)
    repeats_rows = value.ndim > 1 and steps[-3 - inner] == 0 and hint(value.shape[-3 - inner]) > 1
    return steps[inner] == 1 and is_aligned and not repeats_rows


def _has_even_rows(value: Tensor) -> bool:
    """Whether all axes but the last can be viewed as one."""
    axes = [(hint(x), hint(y)) for x, y in zip(value.shape, value.stride(), strict=True)][:-1]
    axes = [(size, step) for size, step in axes if size > 1]
    return all(outer == size * step for (_, outer), (size, step) in pairwise(axes))


def is_too_large(tail: Tail, depth: int) -> bool:
    """Of a tail that has no gate, after sums of `depth` products."""
    outputs, terms = len(tail.outputs()), _terms(tail)
    reads = sum(bool(term.operand) and term.step == "In" for term in terms)
    return any(_excesses(tail, terms, outputs, outputs + reads, depth))


def _excesses(
    tail: Tail, terms: list[Term], outputs: int, matrices: int, depth: Size
) -> Iterator[str]:
    """Each limit on a tail's size that it is past."""
    operands, results = sum(bool(term.operand) for term in terms), outputs + len(tail.reductions)
    depth_bytes = hint(depth) * value_of(tail.product.a).itemsize
    budget = _FREE_INSTRUCTIONS + depth_bytes // _BYTES_PER_INSTRUCTION
    if len(terms) - operands > _MOST_STEPS or operands + results > _MOST_OPERANDS:
        yield "the tail is too long to stay in registers"
    if matrices > _MOST_MATRICES:
        yield "the tail has too many matrices"
    # What follows a gate runs for every other element.
    halved = set[Term]()
    for term in terms:
        if term.step in ("gates", "ups") or any(x in halved for x in term.arguments):
            halved.add(term)
    if sum(cost(term) / (2 if term in halved else 1) for term in terms) > budget:
        yield f"a K of {depth} does not hide so much arithmetic"


def _terms(tail: Tail) -> list[Term]:
    sources = (*tail.outputs(), *(each.source for each in tail.reductions.values()))
    return walk([tail.terms[node] for node in sources])


def _faults(tail: Tail, outputs: list[Node], terms: list[Term]) -> Iterator[tuple[Node, str]]:
    """Each node at which the tail must be cut whatever it saves, and why."""
    a, b, last = value_of(tail.product.a), value_of(tail.product.b), next(reversed(tail.nodes))

    def first_with(term: Term) -> Node:
        return next(node for node, own in tail.terms.items() if term in walk([own]))

    reads = {term: term.operand for term in terms if term.operand and term.step == "In"}
    for term, operand in reads.items():
        value = value_of(operand.node)
        if not (_suits_tma(value, -1) and _has_even_rows(value)):
            yield first_with(term), f"TMA cannot read {operand.node}"
    for node in outputs:
        if hint(value_of(node).shape[-1]) * value_of(node).itemsize % _ALIGNMENT:
            yield node, f"TMA cannot write the rows of {node}"

    columns, matrices = hint(tail.columns), [*outputs, *(each.node for each in reads.values())]
    paired = [value_of(x) for x in matrices if hint(value_of(x).shape[-1]) == columns]
    gate = next((term for term in terms if term.step in ("gates", "ups")), None)
    if gate is not None:
        # The gates and the ups of a matrix travel apart.
        for value in paired + [b] * (hint(b.stride(-2)) != 1):
            if tail.order == "alternating" or columns // 2 * value.itemsize % _ALIGNMENT:
                yield first_with(gate), "TMA cannot separate the gates from the ups"

    if tail.groups and a.ndim == 2:
        rows = hint(tail.groups.rows)
        if -rows % _TILE_ROWS > rows * _MOST_PADDING:
            yield last, f"groups of {rows} rows would leave tiles partly empty"
    buffered = len(matrices) + (len(paired) if gate else 0)
    for reason in _excesses(tail, terms, len(outputs), buffered, a.shape[-1]):
        yield last, reason

    # As in a norm or a softmax: the kernel that reads the rows again reduces them at no cost.
    if any(any(_readers(tail, node)) for node in outputs):
        for node, reduction in tail.reductions.items():
            if reduction.axis == -1:
                yield node, f"Inductor computes {node} in a kernel that it needs anyway"


def _saved_bytes(tail: Tail, outputs: list[Node], terms: list[Term]) -> int:
    """The traffic with a library's product and one kernel of Inductor's, less that with evt."""
    product = _bytes(tail.product.node)
    if not tail.reductions and all(_is_librarys(tail, node) for node in outputs):
        return 0
    saved = 2 * product
    # What needs a reduction of more than a row must wait for a pass of its own.
    saved += product * any(each.axis != -1 for each in tail.reductions.values())
    for node in outputs:
        near = list(_readers(tail, node))
        is_extra = all(near) or _is_librarys(tail, node)
        saved -= _bytes(node) * (is_extra + any(near))
    for term in terms:
        if term.operand and term.step == "In":
            node = term.operand.node
            while is_view(node) and len(node.users) == 1:
                node = node.all_input_nodes[0]
            if is_inlined(node) and len(node.users) == 1:
                saved -= 2 * _bytes(term.operand.node)
    return saved


def _next_cut(tail: Tail, outputs: list[Node]) -> tuple[Node | None, str]:
    """The last output that is stored only for Inductor to go on, and why the tail may not pay."""
    if not tail.reductions and all(_is_librarys(tail, node) for node in outputs):
        return None, "cuBLAS does all that evt could"
    for node in reversed(outputs):
        if node is not tail.product.node and all(_readers(tail, node)):
            return node, f"Inductor would have to read {node} back"
    return None, "it would save no traffic"


def _is_librarys(tail: Tail, node: Node) -> bool:
    """Whether the node is the product's own operator, or a bare product and a bias."""
    own, term = tail.terms[tail.product.node], tail.terms[node]
    if value_of(node).dtype != value_of(tail.product.node).dtype:
        return False
    if own.step == "Acc" and term.step == "add" and own in term.arguments and not tail.groups:
        return any(isinstance(x, Term) and x.step == "PerCol" for x in term.arguments)
    return term is own


def _readers(tail: Tail, output: Node) -> Iterator[bool]:
    """For each user of an output, whether Inductor would have put it in the tail's kernel."""
    aliases, readers = [output], list[Node]()
    for alias in aliases:
        for user in alias.users:
            if is_view(user) or (user in tail.nodes and tail.stays(user)):
                aliases.append(user)
            elif user not in tail.nodes:
                readers.append(user)
    inlined = [reader for reader in readers if is_inlined(reader)]
    # A node is far if a kernel of another sort lies between the output and it.
    is_far, node, end = {output: False}, output, max(inlined, default=output)
    while node is not end:
        node = node.next
        if paths := [is_far[each] for each in node.all_input_nodes if each in is_far]:
            is_light = is_inlined(node) or is_view(node) or node.target is operator.getitem
            is_far[node] = any(paths) or not is_light
    for reader in readers:
        yield reader in inlined and not is_far[reader]


def _bytes(node: Node) -> int:
    value = value_of(node)
    return int(count(map(hint, value.shape)) * value.itemsize)
