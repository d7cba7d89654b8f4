"""How a request's values and files are shown."""

# ruff: noqa: RUF001 - the texts are Arabic and Persian on purpose

import os
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernos.api import ApprovalRequest, Place
from kernos.gateway.console import changes
from kernos.gateway.console.lettering import lettered
from kernos.gateway.console.previews import PART, Preview, previews_of
from kernos.gateway.console.rendering import as_text
from kernos.tools.files.versions import written_files
from kernos.visible import is_invisible

TRICKY = ["<mark>", "&amp;", "U+202E", "\r\n", *'\u202e\n\t" ,.5אبی٥\u200c\u200d\u200f\ufeff\ufe0f\u00a0❤्']
TEXTS = st.lists(st.characters() | st.sampled_from(TRICKY)).map("".join)


class Reading(HTMLParser):
    """Reads marks back into the characters that they stand for."""

    def __init__(self, shown):
        super().__init__()
        self.text, self.tags = "", [("", None)]
        self.feed(str(shown))
        self.close()

    def handle_starttag(self, tag, attrs):
        assert tag in ("mark", "i", "bdi")
        self.tags.append((tag, dict(attrs).get("class")))
        self.text += "\r" * (self.tags[-1][1] == "break crlf")

    def handle_endtag(self, tag):
        assert self.tags.pop()[0] == tag

    def handle_data(self, data):
        self.text += chr(int(data[2:], 16)) if self.tags[-1] in (("mark", None), ("i", "quiet")) else data


@given(TEXTS)
def test_any_text_is_shown_exactly_and_visibly(text):
    ordinary = {as_text: "", lambda text: lettered(text, command=True): "\u200c\u200d"}
    ordinary[lettered] = "\u200c\u200d\ufe0e\ufe0f\u00a0\u202f\u2009\u3000"
    for show, unmarked in ordinary.items():
        assert Reading(shown := show(text)).text == text
        assert not any(is_invisible(character) for character in shown if character not in "\n\t" + unmarked)


@pytest.mark.parametrize("text", ["a\r\nb", "\ufeffa", "می\u200cروم", "क्\u200dष", "❤\ufe0f\u200d🔥", "אב\u200f!"])
def test_ordinary_spelling_raises_no_alarm(text):
    assert "<mark>" not in lettered(text)


@pytest.mark.parametrize("text", ["a\rb", "a\ufeff", "a\u200cb", "a\u200d", "a\ufe0f", "❤\ufe0f\ufe0f", "אב\u202e"])
def test_the_same_characters_elsewhere_do(text):
    assert "<mark>" in lettered(text)


def test_a_commands_words_keep_their_order_and_its_odd_spaces_are_marked():
    shown = lettered("mv אבי דנה\u00a0", command=True)
    assert shown == "mv <bdi>אבי</bdi> <bdi>דנה</bdi><mark>U+00A0</mark>"


@pytest.mark.parametrize("length", [0, 1, PART, PART + 1, 3 * PART - 1])
def test_the_parts_of_a_value_add_up_to_it(length):
    preview = Preview("a", "text", ("abcdefg" * PART)[:length])
    assert "".join(map(preview.part, range(1, preview.parts + 1))) == preview.text


def request_for(args, *paths):
    files = written_files([Place(str(path), False, True) for path in paths])
    times = {"remit_expires_at": 0, "opened_at": 0, "expires_at": 0}
    names = {"id": "", "run": "", "rids": (), "tool": "", "requested_by": {}, "scopes": (), "targets": ()}
    return ApprovalRequest(state="pending", args=args, files=files, needs=[], **times, **names)


def test_nesting_that_would_multiply_a_value_is_not_indented():
    deep = [0] * 50_000
    for _ in range(60):
        deep = [deep]
    assert "\n" not in previews_of(request_for({"deep": deep})).args[0].text


@pytest.mark.parametrize("seconds", [0.5, -1])
@given(*[st.lists(st.sampled_from("abcdef"), max_size=30)] * 2)
def test_a_difference_turns_the_old_lines_into_the_new_even_if_time_runs_out(seconds, before, after):
    lines = changes.diff(before, after, seconds)
    removed = {line.number for line in lines if line.kind == "removed"}
    patched = [line for number, line in enumerate(before, 1) if number not in removed]
    for line in (line for line in lines if line.kind == "added"):
        patched.insert(line.number - 1, line.text)
    assert patched == after


@pytest.mark.parametrize(
    ("content", "meddle", "why"),
    [
        (b"\xff\xfea\0", lambda path: None, "not UTF-8"),
        (b"a" * (changes.MAX_BYTES + 1), lambda path: None, "over 1 MiB"),
        (b"a", lambda path: os.link(path, f"{path}2"), "second name"),
        (b"a", lambda path: (path.rename(f"{path}2"), path.symlink_to(f"{path}2")), "has changed"),
        (b"a", lambda path: path.unlink(), "has changed"),
    ],
    ids=["binary", "large", "hard link", "symlink", "removed"],
)
def test_a_file_that_cannot_be_compared_says_why(tmp_path, content, meddle, why):
    (path := tmp_path.resolve() / "file").write_bytes(content)
    request = request_for({"content": "b"}, path)
    meddle(path)
    (change,) = changes.changes_of(request, None)
    assert change.lines is None and why in change.why_not


def test_a_new_file_is_told_from_an_overwrite(tmp_path):
    request = request_for({"content": "b"}, tmp_path.resolve() / "new", tmp_path.resolve())
    assert [change.file.size for change in changes.changes_of(request, None)] == [None]
