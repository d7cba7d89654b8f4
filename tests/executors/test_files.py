import asyncio
import json
import os
import stat

import pytest

from kernos import AsyncKernel
from kernos.executors import invoke_async
from tests.support.effects import call


@pytest.fixture(scope="module")
def place(new_site):
    site = new_site()
    root = {"root": str(site.files), "max_output": 1000}
    tools = {f"fs.{name}": {"run": f"fs.{name}", **root} for name in ("read", "list", "write")}
    site.configure(tools=tools | {"fs.linked": {"run": "fs.read", "allow_hard_links": True, **root}})
    with site.kernel() as kernel:
        yield site, kernel, site.token(scopes=[f"fs:path:{site.files.parent}/*"])


@pytest.fixture
def files(place):
    return place[0].files


@pytest.fixture
def run(place):
    return lambda tool, request=None, **args: call(place[1], place[2], f"fs.{tool}", args, **request or {})


def test_what_is_written_is_read_back_exactly(run, files):
    text = "\ufeffé\r\n"
    written = run("write", path="new/deep/a.txt", content=text)
    assert written.result == {"path": f"{files}/new/deep/a.txt", "size": 7, "created": True}
    assert written.receipt.status == "succeeded"
    assert run("read", path="new/deep/a.txt").result["content"] == text
    assert os.listdir(files / "new/deep") == ["a.txt"]  # noqa: PTH208


def test_bytes_that_are_no_text_travel_as_base64(run, files):
    run("write", path="b.bin", content="AP8=", encoding="base64")
    assert (files / "b.bin").read_bytes() == b"\0\xff"
    assert run("read", path="b.bin").result.items() >= {"content": "AP8=", "encoding": "base64"}.items()
    assert run("write", path="b.bin", content="!", encoding="base64").decision.reason == "args_invalid"


def test_a_write_replaces_the_name_and_keeps_its_permissions(run, files):
    (files / "one").write_text("old")
    (files / "one").chmod(0o4640)
    (files / "two").hardlink_to(files / "one")
    assert run("read", path="two").refusal.reason == "protected_target"
    assert run("linked", path="two").result["content"] == "old"
    assert run("write", path="two", content="new").succeeded
    assert ((files / "one").read_text(), (files / "two").read_text()) == ("old", "new")
    assert stat.S_IMODE((files / "two").stat().st_mode) == 0o640


def test_a_symlink_that_was_decided_is_followed(run, files):
    (files / "link").symlink_to("linked")
    run("write", path="link", content="x")
    assert (files / "link").is_symlink()
    assert run("read", path="link").result["content"] == (files / "linked").read_text() == "x"


def test_a_listing_leaves_out_what_is_protected(run, files):
    for name in ("project/.git", "project/.ssh"):
        (files / name).mkdir(parents=True)
    for name in (".env", ".env.example", os.fsdecode(b"\xff")):
        (files / "project" / name).write_text("abc")
    assert run("list", path="project").result["entries"] == [
        {"name": ".env.example", "type": "file", "size": 3},
        {"name": ".git", "type": "directory", "size": None},
        {"name": "\ufffd", "type": "file", "size": 3},
    ]
    assert run("list", path="../config").result["entries"] == []


def test_output_is_bounded(run, files):
    (files / "many").mkdir()
    for number in range(50):
        (files / "many" / str(number)).write_text("x" * 1001)
    assert "max_output" in run("read", path="many/0").error
    assert run("list", path="many").result["truncated"]


def test_what_is_no_regular_file_fails_at_once_and_says_why(run, files):
    os.mkfifo(files / "pipe")
    assert "Not a regular file" in run("read", path="pipe").error
    assert "Not a regular file" in run("write", path="pipe", content="").error
    assert "Is a directory" in run("read", path=str(files)).error
    missing = run("read", path="missing")
    assert (missing.receipt.status, missing.refusal) == ("failed", None)
    assert "No such file" in missing.error


def test_a_repeat_returns_the_stored_result_and_has_no_second_effect(run, files):
    first = run("write", {"idempotency_key": "k"}, path="once", content="x")
    (files / "once").unlink()
    assert run("write", {"idempotency_key": "k"}, path="once", content="x").to_dict() == first.to_dict()
    assert not (files / "once").exists()


def test_a_call_can_be_awaited(place, files):
    request = {"remit_token": place[2], "tool": "fs.write", "args": {"path": "awaited", "content": "x"}}
    assert asyncio.run(invoke_async(AsyncKernel(place[1]), request)).succeeded
    assert (files / "awaited").read_text() == "x"


def test_the_command_carries_out_each_line_and_keeps_a_files_text_as_text(place, files):
    site, _, token = place
    (files / "loud").write_text("\x1b[2J")
    line = json.dumps({"remit_token": token, "tool": "fs.read", "args": {"path": "loud"}})
    shown = site.run("invoke", input=line)
    assert (shown.returncode, "succeeded" in shown.stdout, "\x1b" in shown.stdout) == (0, True, False)
    done = site.run("invoke", "--json", input=f"{line}\nnonsense\n")
    allowed, refused = map(json.loads, done.stdout.splitlines())
    assert (allowed["result"]["content"], "capability" in allowed) == ("\x1b[2J", False)
    assert (done.returncode, refused["reason"], refused["receipt"]) == (1, "request_invalid", None)


def test_a_dry_run_has_no_effect(run, files):
    done = run("write", {"dry_run": True}, path="dry", content="x")
    assert (done.decision.verdict, done.receipt, (files / "dry").exists()) == ("allow", None, False)


@pytest.mark.parametrize("args", [{"path": ["a"], "content": ""}, {"path": "a"}, {"path": "a/", "content": ""}])
def test_arguments_that_do_not_name_one_file_and_its_content_are_invalid(run, args):
    assert run("write", **args).decision.reason == "args_invalid"
