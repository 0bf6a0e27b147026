"""`rtsep voices remove` and `rename`."""

import pytest


@pytest.fixture
def read_voices(home):
    """Enrols `me` and `You`. The commands never parse a voice, so each file holds its first name."""
    directory = home / "voices"
    directory.mkdir(parents=True)
    for name in ("me", "You"):
        (directory / f"{name}.voice").write_text(name)
    return lambda: {path.stem: path.read_text() for path in directory.iterdir()}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["remove", "ME"], {"You": "You"}),
        (["rename", "me", "Zoë $1"], {"Zoë $1": "me", "You": "You"}),
        (["rename", "me", "Me"], {"Me": "me", "You": "You"}),
        (["rename", "me", "you", "--force"], {"you": "me"}),
    ],
)
def test_voices_are_removed_and_renamed(cli, read_voices, arguments, expected):
    cli("voices", *arguments)
    assert read_voices() == expected


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["remove", "nobody"], "No voice"),
        (["remove", "speakerA"], "bundled"),
        (["rename", "speakerA", "new"], "bundled"),
        (["rename", "me", "you"], "--force"),
        (["rename", "me", "speakerA"], "--force"),
        (["rename", "me", "a/b"], "cannot name"),
    ],
)
def test_a_refused_change_loses_nothing(assert_refused, read_voices, arguments, expected_text):
    assert expected_text in assert_refused("voices", *arguments)
    assert read_voices() == {"me": "me", "You": "You"}
