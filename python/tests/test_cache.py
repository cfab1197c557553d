"""The cache of what is compiled on demand, as other processes and bad disks leave it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

#: With no PyTorch, a process starts in a moment. Its arguments are a factor and what else to do.
SCRIPT = """
import sys
factor, *flags = sys.argv[1:]
sys.modules.update({"torch": None, **({"evt_compiler": None} if "alone" in flags else {})})
import numpy as np, evt
scaled, a = evt.epilogue(lambda acc: acc * float(factor)), np.ones((2, 8), np.float32)
assert (scaled(a, a) == 8 * float(factor)).all()
"""


def start(cache: Path, *arguments: str, before=(), **variables: str) -> subprocess.Popen[str]:
    # With no PATH, no other compiler or linker can be found.
    environment = os.environ | {"EVT_CACHE_DIR": str(cache), "PATH": ""} | variables
    command = *before, sys.executable, "-c", SCRIPT, *arguments
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)


def run(cache: Path, *arguments: str, fails: bool = False, **keywords) -> str:
    process = start(cache, *arguments, **keywords)
    errors = process.communicate(timeout=120)[1]
    assert (process.returncode != 0) == fails, errors
    return errors


def entries(cache: Path) -> list[Path]:
    return sorted((cache / "on-demand-1").iterdir())


def test_eight_processes_at_once_leave_one_entry(tmp_path):
    processes = [start(tmp_path, "2") for _ in range(8)]
    assert [(each.communicate(timeout=120)[1], each.returncode) for each in processes] == [
        ("", 0)
    ] * 8
    assert len(entries(tmp_path)) == 1


def test_a_copy_serves_a_machine_with_no_compiler(tmp_path):
    run(tmp_path / "built", "2")
    shutil.copytree(tmp_path / "built", tmp_path / "shipped elsewhere")
    run(tmp_path / "shipped elsewhere", "2", "alone")
    assert "pip install" in run(tmp_path / "shipped elsewhere", "3", "alone", fails=True)


def test_a_damaged_entry_is_compiled_again(tmp_path):
    run(tmp_path, "3")
    (other,) = entries(tmp_path)
    run(tmp_path, "2")
    (entry,) = set(entries(tmp_path)) - {other}
    whole = entry.read_bytes()
    flipped = whole[:5000] + bytes([whole[5000] ^ 1]) + whole[5001:]
    for damaged in (whole[: len(whole) // 2], b"", flipped, other.read_bytes()):
        entry.write_bytes(damaged)
        run(tmp_path, "2")
    run(tmp_path, "2", "alone")


def test_the_entries_that_were_used_longest_ago_go(tmp_path):
    for factor in "12314":
        run(tmp_path, factor, EVT_CACHE_MIB="1")
    assert sum(entry.stat().st_size for entry in entries(tmp_path)) <= 2**20
    run(tmp_path, "1", "alone")
    run(tmp_path, "2", "alone", fails=True)
    assert "EVT_CACHE_MIB must be" in run(tmp_path, "1", fails=True, EVT_CACHE_MIB="lots")


def test_folders_that_cannot_be_written(tmp_path):
    # No user, root included, can make a folder in a file.
    (tmp_path / "file").touch()
    nowhere = tmp_path / "file/folder"
    assert "cannot write to" in run(nowhere, "2", TMPDIR=str(nowhere))


@pytest.mark.parametrize(("options", "warning"), [("size=64k", "No space"), ("ro", "Read-only")])
def test_a_disk_that_is_full_or_read_only(tmp_path, options, warning):
    tools = [shutil.which(name) for name in ("unshare", "sh", "mount")]
    if None in tools or subprocess.run([tools[0], "-rm", tools[1], "-c", ""]).returncode:
        pytest.skip("a disk of its own needs `unshare` and a mount namespace")
    mount = f'{tools[2]} -t tmpfs -o {options} none "$EVT_CACHE_DIR" && exec "$@"'
    before = tools[0], "-rm", tools[1], "-c", mount, "sh"
    assert warning in run(tmp_path, "2", before=before, TMPDIR=str(tmp_path))
