import subprocess
import sys

import soundfile
from numpy.testing import assert_allclose

import rtsep
from rtsep.voices.store import lock_voice


def run_concurrently(*argument_lists):
    """Start every command while the voice's lock is held, so that all have read the store before any writes."""
    with lock_voice("me"):
        processes = [
            subprocess.Popen([sys.executable, "-m", "rtsep", "enroll", "--verbose", *arguments], stderr=subprocess.PIPE)
            for arguments in argument_lists
        ]
        for process in processes:
            assert any(b"a.wav" in line for line in process.stderr)
    for process in processes:
        process.communicate()
    return [process.returncode for process in processes]


def test_one_of_two_concurrent_enrollments_is_refused(target, home):
    soundfile.write("a.wav", target, 16000)
    assert sorted(run_concurrently(["me", "a.wav"], ["ME", "a.wav"])) == [0, 1]
    assert len(list(home.glob("voices/*"))) == 1


def test_concurrent_additions_are_both_kept(cli, target):
    soundfile.write("a.wav", target, 16000)
    for arguments in (["me"], ["sequential"], ["sequential", "--add"], ["sequential", "--add"]):
        cli("enroll", arguments[0], "a.wav", *arguments[1:])
    assert run_concurrently(["me", "a.wav", "--add"], ["me", "a.wav", "--add"]) == [0, 0]
    assert_allclose(rtsep.load_voice("me").counts, rtsep.load_voice("sequential").counts)
