"""The package's API is as `api.txt` lists it, and has all that was released.

`EVT_SNAPSHOTS=overwrite` renews the listing.
"""

import hashlib
import inspect
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

import evt
from compatibility import breaks
from stub import stub

LISTING = Path(__file__).with_name("api.txt")
RELEASED = Path(__file__).parents[2] / "tests/released"
# The SHA-256 of each release's listing, so that an edit shows without the repository's history.
RELEASES = {"0.1.0": "5160b1332e09a819c335d7a56b59859404c88e49973390b8510ffededbabb0a1"}
LIKE_BUILT_INS = ("max", "min", "round", "sum")
STUB = Path(__file__).parents[1] / "evt/_native.pyi"


def public_functions() -> Iterator[tuple[str, Callable[..., Any]]]:
    """Every function, class and method that evt defines under a public name."""
    for name in sorted({*evt.__all__, *LIKE_BUILT_INS} - {"nn"}):
        value = getattr(evt, name)
        yield f"evt.{name}", value
        for member, method in vars(value).items() if inspect.isclass(value) else ():
            is_method = inspect.isfunction(method) or isinstance(method, classmethod)
            if is_method and not member.startswith("_"):
                yield f"evt.{name}.{member}", getattr(value, member)
    for name in sorted(evt.nn.__all__):
        layer = getattr(evt.nn, name)
        yield f"evt.nn.{name}", layer
        for member, value in inspect.getmembers(layer, callable):
            if not member.startswith("_") and value.__module__ == layer.__module__:
                yield f"evt.nn.{name}.{member}", value


def describe(name: str, function: Callable[..., Any]) -> Iterator[str]:
    # Only evt makes the instances of its other classes, so their constructors are no API.
    if inspect.isclass(function) and not name.startswith("evt.nn."):
        yield name
        return
    signature = inspect.signature(function)
    result = signature.return_annotation
    yield name if result in (signature.empty, "None") else f"{name} -> {result}"
    by_keyword = False
    by_position = [p for p in signature.parameters.values() if p.kind == p.POSITIONAL_ONLY]
    for parameter in signature.parameters.values():
        if parameter.kind == parameter.KEYWORD_ONLY and not by_keyword:
            by_keyword = True
            yield "    *"
        line = str(parameter.replace(annotation=parameter.empty, default=parameter.empty))
        line += "" if parameter.annotation is parameter.empty else f": {parameter.annotation}"
        line += "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        yield f"    {line}"
        if by_position and parameter is by_position[-1]:
            yield "    /"
    # The order of the kernels matters, as the first that fits gives the outputs' default types.
    kernels = (function.__doc__ or "").partition("\nKernels ")[2].splitlines()[1:]
    yield from (f"    kernel {line.strip()}" for line in kernels)


def offered() -> str:
    return "".join(f"{line}\n" for entry in public_functions() for line in describe(*entry))


def test_the_api_is_as_listed() -> None:
    if os.environ.get("EVT_SNAPSHOTS") == "overwrite":
        LISTING.write_text(offered())
    remedy = "if you mean to change it, read docs/stability.md and set EVT_SNAPSHOTS=overwrite"
    assert offered().splitlines() == LISTING.read_text().splitlines(), remedy


def test_the_stub_has_each_fusions_signature() -> None:
    if os.environ.get("EVT_SNAPSHOTS") == "overwrite":
        STUB.write_text(stub())
    assert STUB.read_text() == stub(), "set EVT_SNAPSHOTS=overwrite to renew it"


def test_a_type_checker_knows_the_arguments(tmp_path: Path) -> None:
    api = pytest.importorskip("mypy.api")
    (tmp_path / "user.py").write_text(USERS_CODE)
    # PyTorch's own types would take a minute.
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nfollow_imports = silent\n[mypy-torch.*]\nfollow_imports = skip\n"
    )
    arguments = f"--config-file={tmp_path}/mypy.ini", f"--cache-dir={os.devnull}", "--strict"
    report = api.run([*arguments, str(tmp_path / "user.py")])[0]
    wrong = [at for at, line in enumerate(USERS_CODE.splitlines(), 1) if "# wrong" in line]
    assert [int(line.split(":")[1]) for line in report.splitlines() if ": error:" in line] == wrong


USERS_CODE = """\
import evt

@evt.epilogue
def fc1(acc: evt.Value, bias: evt.PerCol, row: evt.PerRow[int]) -> tuple[evt.Value, evt.Result]:
    z = evt.where(row > 0, evt.relu(acc + bias), 0.0)
    evt.gelu(z, approximate="fast")  # wrong
    return z, evt.sum(z, axis=-1)

def use(x: object) -> str:
    evt.gated_act(x, x, activation=("leaky_relu", 0.1), scale_a=0.5)
    evt.gated_act(x, x, activation="silu", bais=x)  # wrong
    evt.gated_act(x, x)  # wrong
    fc1(x, x, bias=x, row=1, max_sms="all")  # wrong
    return fc1.source()
"""


@pytest.mark.parametrize("release", RELEASES)
def test_all_that_was_released_is_offered(release: str) -> None:
    listing = (RELEASED / release / "python.txt").read_text()
    digest = hashlib.sha256(listing.encode()).hexdigest()
    assert digest == RELEASES[release], "the record of a release must not be edited"
    assert breaks(listing, offered()) == []


EXAMPLE = """\
evt.f -> Tensor
    a: Array
    b: list[int | str]
    *
    count: int | None = 1
    kernel a=bf16
    kernel a=f16
"""


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("= 1\n", "= 1\n    head_size: int | None = None\n", None),
        ("a: Array", "a: Array | None = None", None),
        ("int | None", "SupportsIndex | None", None),
        ("    *\n", "", None),
        ("a=f16\n", "a=f16\n    kernel a=e4m3\n", None),
        ("evt.f", "evt.g", "is gone"),
        ("-> Tensor", "-> Tensor | None", "returns"),
        ("    count: int | None = 1\n", "", "lacks count"),
        ("= 1\n", "= 1\n    head_size: int\n", "requires head_size"),
        ("    b:", "    first: int = 0\n    b:", "b at position 1"),
        ("    b:", "    *\n    b:", "b at position 1"),
        ("    b:", "    /\n    b:", "a by keyword"),
        ("int | None", "int", "takes count"),
        ("list[int | str]", "list[int] | str", "takes b"),
        ("= 1", "= 2", "default count"),
        ("    kernel a=f16", "    kernel a=e4m3\n    kernel a=f16", "a=f16 at place 1"),
    ],
)
def test_growth_is_told_from_a_break(old: str, new: str, reason: str | None) -> None:
    assert old in EXAMPLE
    found = breaks(EXAMPLE, EXAMPLE.replace(old, new))
    assert len(found) == bool(reason) and (reason or "") in "".join(found)


def test_all_of_the_api_is_documented() -> None:
    assert [name for name, function in public_functions() if not function.__doc__] == []


def test_the_package_has_no_other_public_names() -> None:
    assert {name for name in vars(evt) if not name.startswith("_")} == {
        *evt.__all__,
        *LIKE_BUILT_INS,
    }
