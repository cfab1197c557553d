"""`@evt.epilogue`."""

from __future__ import annotations

import hashlib
import inspect
import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol, cast

from .._catalogue import EXACT, Fusion, Inputs, Line, Operand, compiler, summary
from .._catalogue.activations import camel_case
from .._functions import define
from .._launch import Launch, intercepted
from .._launch.arrays import Array
from . import operands, parameters
from .graph import Graph
from .program import Program

_BF16 = ("bf16", "bf16")
#: The columns that a table has where no call says.
_SOME_COLUMNS = 128
#: A tree that is nested more deeply may exceed rustc's usual limit.
_DEEP = 40


class Epilogue(Protocol):
    """What `epilogue` makes of a function."""

    def __call__(
        self,
        a: Array = ...,
        b: Array = ...,
        *,
        out: Array | tuple[Array | None, ...] | None = None,
        out_dtype: Any = None,
        a_scales: Array | None = None,
        b_scales: Array | None = None,
        valid_rows: Array | None = None,
        row_groups: Array | None = None,
        depth_groups: Array | None = None,
        group_shapes: Array | None = None,
        gather_rows: Array | None = None,
        fast_accumulation: bool = False,
        batch_invariant: bool = False,
        read_as: str | tuple[str, str] | None = None,
        max_sms: int | None = None,
        stream: int | None = None,
        **operands: Array | float | None,
    ) -> Any:
        """Multiplies `a`, of M x K, by `b`, of N x K, and applies the function, in one launch."""

    def source(self, *arguments: Any, **keywords: Any) -> str:
        """The Rust module of this call or, with no arguments, of one in bfloat16."""


def epilogue(function: Callable[..., Any]) -> Epilogue:
    """Makes one fused kernel of a product and a function of each of its elements.

    The first parameter is the product. Each other is annotated with its kind, such as `evt.PerCol`,
    and becomes a keyword of the call. The function returns values, which become matrices, and
    reductions. It is traced now, and compiled when a call first needs it.
    """
    if not inspect.isfunction(function):
        raise TypeError(f"`function`: expected a Python function, found {type(function).__name__}")
    traced = TracedFunction(function, parameters.read(function))
    result = define(traced.fusion)
    result.__qualname__, result.__module__ = function.__qualname__, function.__module__

    def source(*arguments: Any, **keywords: Any) -> str:
        """The Rust module of this call or, with no arguments, of one in bfloat16."""
        if not arguments and not keywords:
            return traced.comments + traced.sample(frozenset())
        launches: list[Launch] = []
        with intercepted(launches.append):
            result(*arguments, **keywords)
        if not launches:
            raise ValueError("source needs the arguments of an eager call, on CPU or CUDA arrays")
        return traced.comments + cast(compiler.OnDemand, launches[0].kernel).source

    vars(result)["source"] = source
    return cast(Epilogue, result)


class TracedFunction:
    """A function's programs, one for each set of its operands that may be absent."""

    def __init__(
        self,
        function: Callable[..., Any],
        declared: list[parameters.Parameter],
        earlier: Graph | None = None,
    ) -> None:
        code = function.__code__
        self._title = f"{function.__name__} ({code.co_filename}:{code.co_firstlineno})"
        self._name = parameters.rust_name(function.__name__, "traced")
        self._family = f"{self._name.upper()}_KERNEL"
        self._parameters = declared
        first = self._parameters[0] if self._parameters else None
        self._product = first if first and first.cls is operands.Acc else None
        self._whole = Program(function, self._parameters, frozenset(), earlier)
        self._programs: dict[frozenset[str], Program | str] = {frozenset(): self._whole}
        optional = [each.keyword for each in self._parameters if each.is_optional]
        for count in range(1, len(optional) + 1):
            for absent in map(frozenset, itertools.combinations(optional, count)):
                self._programs[absent] = self._trace_without(function, absent)

        listed = self._whole.operands
        if not self._product and not any(each.kind in ("In", "InOut") for each in listed):
            raise TypeError("a function with no product needs an evt.In or evt.InOut, for its size")
        doc = inspect.getdoc(function) or ""
        # Escaped, a docstring cannot leave its comments, nor hide what follows them.
        lines = (line.encode("unicode_escape").decode() for line in doc.splitlines())
        self.comments = "".join(f"// {line}".rstrip() + "\n" for line in lines) + "\n" * bool(doc)
        self.fusion = Fusion(
            namespace="evt",
            name=function.__name__,
            doc=doc,
            takes_product=self._product is not None,
            lines=(Line(cast(Any, None), "", _BF16, False, self._whole.is_gated, tuple(listed)),),
            typed=tuple(at for at, x in enumerate(listed) if x.generic or x.kind == "Out"),
            operator=f"{self._name}_{self._digest()}",
            needs_integers=self._product is not None and self._product.kind == "int",
            make=self._line,
            returns=self._whole.returns,
            programs=self._programs,
        )

    def _trace_without(self, function: Callable[..., Any], absent: frozenset[str]) -> Program | str:
        """A combination that fails is an error only for a call that has it."""
        without = f"without {', '.join(f'`{name}`' for name in sorted(absent))}"
        try:
            program = Program(function, self._parameters, absent)
        except Exception as error:
            trace, lines = error.__traceback__, []
            while trace is not None:
                lines += [trace.tb_lineno] * (trace.tb_frame.f_code is function.__code__)
                trace = trace.tb_next
            place = f" at line {lines[-1]}" if lines else ""
            return f"{without}, {self._title} fails{place}: {error}"
        forms = [
            [(x.keyword, x.kind, x.generic) for x in y.operands] for y in (program, self._whole)
        ]
        if forms[0] != forms[1]:
            return f"{without}, {self._title} returns other kinds of result than with all"
        return program

    def _digest(self) -> str:
        """Of all that the function does, so that its operator has one name in any process."""
        parts: list[Any] = [
            self._title.partition(" ")[0],
            [each.keyword for each in self._parameters],
        ]
        for absent, program in self._programs.items():
            if isinstance(program, Program):
                parts += [self.sample(absent), program.operands, program.arrange(program.operands)]
        return hashlib.sha256(repr(parts).encode(errors="replace")).hexdigest()[:16]

    def sample(self, absent: frozenset[str]) -> str:
        """The source for bfloat16, or for int8 if the product is an integer."""
        program = cast(Program, self._programs[absent])

        def usual(operand: Operand) -> Operand:
            element = "bf16" if "bf16" in operand.elements and operand.kind != "Table" else None
            columns = _SOME_COLUMNS if operand.kind == "Table" else operand.columns
            return replace(
                operand,
                element=element or operand.elements[-1 if "i8" in operand.elements else 0],
                columns=columns,
            )

        inputs = ("i8", "i8") if self._product and self._product.kind == "int" else _BF16
        return self._source(program, tuple(map(usual, program.operands)), inputs, False)

    def _source(
        self,
        program: Program,
        typed: tuple[Operand, ...],
        inputs: tuple[str, str],
        scaled: bool,
        patches: int | None = None,
    ) -> str:
        epilogue = f"{camel_case(self._name)}Epilogue"
        note = '// The crate may need #![recursion_limit = "4096"].\n' * (program.size > _DEEP)
        function = f"#[epilogue({epilogue})]\n{program.function(self._name, typed)}"
        line = compiler.kernels_line(self._family, epilogue, inputs, scaled, patches)
        return f"{note}use evt::prelude::*;\n\n{function}\n{line}"

    def _line(
        self,
        fusion: Fusion,
        inputs: Inputs,
        scaled: bool,
        traits: dict[int, str],
        patches: int | None,
    ) -> Line:
        listed = self._whole.operands
        absent = (x.keyword for at, x in enumerate(listed) if x.optional and at not in traits)
        program = self._programs[frozenset(absent)]
        if isinstance(program, str):
            raise TypeError(program)
        if inputs is not None:
            compiler.check_inputs(inputs, scaled, fusion.needs_integers)
        read = [
            traits[at] for at, x in enumerate(listed) if x.kind in ("In", "InOut") and at in traits
        ]
        like = (inputs or read or _BF16)[0].replace(EXACT, "f32")
        typed = program.typed(traits, like if like in ("f16", "f32") else "bf16")
        name = summary(inputs, scaled, listed, traits)

        def refuse(reason: Exception) -> Exception:
            return type(reason)(f"{self._title} cannot be compiled for {name}: {reason}")

        source = self._source(program, typed, inputs or _BF16, scaled, patches)
        kernel = compiler.OnDemand(source, self._family, refuse, program.arrange)
        return Line(kernel, name, inputs or _BF16, scaled, program.is_gated, typed, patches)
