import os
import stat
from pathlib import Path

import pytest

from rtsep import RtsepError
from rtsep.atomic import replace_atomically


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o400])
def test_a_replaced_file_keeps_its_permissions(mode):
    path = Path("a")
    path.write_text("old")
    path.chmod(mode)
    with replace_atomically(path) as partial_path:
        assert stat.S_IMODE(partial_path.stat().st_mode) == 0o600
        partial_path.write_text("new")
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", mode)


def test_a_file_created_meanwhile_is_kept():
    path = Path("a")
    with pytest.raises(RtsepError, match="created while"), replace_atomically(path, overwrite=False) as partial_path:
        partial_path.write_text("result")
        path.write_text("other program")
    assert (os.listdir(), path.read_text()) == (["a"], "other program")


def test_an_empty_file_is_replaced_without_overwrite():
    path = Path("a")
    path.touch()
    with replace_atomically(path, overwrite=False) as partial_path:
        partial_path.write_text("result")
    assert path.read_text() == "result"
