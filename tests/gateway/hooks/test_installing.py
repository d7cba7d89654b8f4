"""Installing and uninstalling keep all else in a host's settings."""

import json
from pathlib import Path

import pytest

from kernos.errors import ConfigError
from kernos.gateway.hooks.hosts import HOSTS
from kernos.gateway.hooks.installing import install, repository_of, uninstall
from tests.support.coding_agent import Workspace

THEIRS = {"matcher": "Bash", "hooks": [{"type": "command", "command": "./lint.sh"}]}
SETTINGS = {"permissions": {"allow": ["Bash(make:*)"]}, "hooks": {"PreToolUse": [THEIRS], "Stop": []}, "name": "Zoë"}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    with Workspace(tmp_path_factory.mktemp("installing")) as workspace, pytest.MonkeyPatch.context() as patch:
        for name, value in workspace.variables.items():
            patch.setenv(name, value)
        yield workspace.repository


@pytest.fixture
def file(repository):
    (made := repository / HOSTS["claude-code"].settings).parent.mkdir(exist_ok=True)
    yield made
    made.unlink(missing_ok=True)
    uninstall("claude-code", repository)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("host", ["codex", "cursor"])
def test_uninstalling_leaves_the_repository_as_it_was(repository, host):
    before = contents(repository)
    install(host, repository)
    assert contents(repository) != before
    assert uninstall(host, repository)
    assert contents(repository) == before
    assert not uninstall(host, repository)


def test_settings_are_kept_and_come_back_byte_for_byte(repository, file):
    file.write_bytes(saved := json.dumps(SETTINGS, indent="\t").replace("\n", "\r\n").encode("utf-8-sig"))
    file.chmod(0o600)
    install("claude-code", repository)
    install("claude-code", repository)
    now = json.loads(file.read_bytes())
    theirs, ours = now["hooks"]["PreToolUse"]
    assert (now["permissions"], now["name"], theirs) == (SETTINGS["permissions"], "Zoë", THEIRS)
    assert ours["hooks"][0]["onFailure"] == "block"
    uninstall("claude-code", repository)
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (saved, 0o600)


def test_what_the_user_added_meanwhile_survives_uninstalling(repository, file):
    install("claude-code", repository)
    now = json.loads(file.read_text()) | {"model": "small"}
    now["hooks"]["PreToolUse"][0]["hooks"] += THEIRS["hooks"]
    file.write_text(json.dumps(now))
    uninstall("claude-code", repository)
    assert json.loads(file.read_text()) == {"hooks": {"PreToolUse": [{"hooks": THEIRS["hooks"]}]}, "model": "small"}


@pytest.mark.parametrize(
    "saved",
    [b"{ // mine\n}", b"[]", b'{"hooks": []}', b'{"a": 1, "a": 2}', b"\xff\xfe{\0}\0", b'{"disableAllHooks": true}'],
)
def test_settings_that_cannot_take_a_hook_are_named_and_left_alone(repository, file, saved):
    file.write_bytes(saved)
    with pytest.raises(ConfigError, match=r"settings\.local\.json"):
        install("claude-code", repository)
    assert file.read_bytes() == saved


def test_settings_that_were_empty_are_not_deleted(repository, file):
    file.touch()
    install("claude-code", repository)
    uninstall("claude-code", repository)
    assert file.read_bytes() == b""


def test_settings_that_the_user_replaced_between_two_installs_come_back(repository, file):
    install("claude-code", repository)
    file.write_text(saved := '{"model":"small"}')
    install("claude-code", repository)
    uninstall("claude-code", repository)
    assert file.read_text() == saved


@pytest.mark.parametrize("name", [".claude/settings.json", "~/.claude/settings.json"])
def test_wider_settings_that_switch_hooks_off_are_named_unless_they_are_overridden(repository, file, name):
    (wider := repository / Path(name).expanduser()).parent.mkdir(exist_ok=True)
    wider.write_text('{"disableAllHooks": true}')
    with pytest.raises(ConfigError, match=r"/settings\.json has disableAllHooks"):
        install("claude-code", repository)
    file.write_text('{"disableAllHooks": false}')
    install("claude-code", repository)
    wider.unlink()
    assert uninstall("claude-code", repository)


def test_linked_settings_do_not_lose_the_hook_of_the_repository_that_has_them(repository, file):
    install("claude-code", repository)
    before = file.read_bytes()
    (link := repository.with_name("other") / ".claude").symlink_to(file.parent)
    with pytest.raises(ConfigError, match="the hook of another repository"):
        install("claude-code", link.parent)
    assert file.read_bytes() == before


def test_a_file_in_the_place_of_the_hosts_folder_is_named(repository):
    (stray := repository / ".codex").touch()
    with pytest.raises(ConfigError, match=r"\.codex is a file"):
        install("codex", repository)
    stray.unlink()


def test_a_project_is_not_taken_for_part_of_a_repository_of_dotfiles(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path.resolve()))
    (home / ".git").mkdir()
    assert repository_of(home) == home
    with pytest.raises(ConfigError, match="your whole home folder"):
        repository_of(home / "project")
