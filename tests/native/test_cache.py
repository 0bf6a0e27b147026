import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rtsep

PROGRAM = """
from rtsep.native.jit import entry

@entry
def add_one(value):
    return value + 1

print(add_one(41), "hit" if add_one.stats.cache_hits else "miss")
"""


def run_program():
    environment = os.environ | {"NUMBA_CACHE_DIR": "cache"}
    return subprocess.check_output([sys.executable, "program.py"], env=environment, text=True).strip()


@pytest.mark.parametrize(
    ("pattern", "corrupt"),
    [("*.nbi", lambda data: b""), ("*.nbc", lambda data: data[:200] + bytes(600) + data[800:])],
    ids=["empty index", "zeroed machine code"],
)
def test_a_damaged_cache_is_rebuilt(pattern, corrupt):
    Path("program.py").write_text(PROGRAM)
    assert run_program() == "42 miss"
    (path,) = Path("cache").rglob(pattern)
    path.write_bytes(corrupt(path.read_bytes()))
    assert run_program() == "42 miss"
    assert run_program() == "42 hit"


def test_an_edit_to_any_kernel_renames_the_compiled_cache():
    shutil.copytree(Path(rtsep.__file__).parent, "rtsep", ignore=shutil.ignore_patterns("presets", "__pycache__"))
    command = [sys.executable, "-c", "from rtsep.dsp.speech_flag import update_speech_flag as f; print(f.__qualname__)"]
    original_name = subprocess.check_output(command)
    with open("rtsep/native/functions.py", "a") as source:
        source.write("# edited\n")
    assert subprocess.check_output(command) != original_name
