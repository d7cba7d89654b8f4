import os

import pytest

from kernos.api import Place
from kernos.tools.files import floor
from tests.support.site import TOOLS


@pytest.fixture(scope="module")
def place(new_site):
    remove = {"writes": True, "scopes": [{"from": "path", "arg": "path", "as": "tree"}]}
    site = new_site(tools=TOOLS | {"fs.remove": remove})
    with site.kernel() as kernel:
        yield site, kernel


@pytest.fixture
def walk(place, tmp_path):
    site, kernel = place

    def decide(*names, tool="fs.walk", **claims):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
        token = site.token(**{"scopes": [f"fs:path:{tmp_path.resolve()}/*"], **claims})
        return kernel.decide(token, tool, {"path": str(tmp_path)})

    return decide


@pytest.mark.parametrize("name", ["a/b/.env", ".SSH/id", ".ßh/id", "a/.config/gcloud/x", ".env.local"])
def test_a_tree_that_holds_credentials_is_refused(walk, name):
    decision = walk("plain", name)
    assert decision.reason == "protected_target"
    assert "credentials" in decision.detail


def test_a_tree_with_ordinary_files_hooks_and_links_to_credentials_can_be_read(walk, tmp_path, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("home")
    (elsewhere / ".env").touch()
    (tmp_path / "link").symlink_to(elsewhere)
    assert walk(".env.example", "config/hooks", ".git/hooks/pre-commit").allowed
    assert walk(tool="fs.remove").reason == "protected_target"


def test_no_approval_is_opened_for_a_tree_that_holds_something_protected(walk):
    decision = walk(".bashrc", tool="fs.remove", autonomy="supervised")
    assert (decision.reason, decision.approval_id) == ("protected_target", None)


@pytest.mark.skipif(os.uname().sysname == "Darwin", reason="its file systems take only UTF-8 names")
def test_a_name_that_is_not_utf8_hides_nothing(walk):
    assert walk(os.fsdecode(b"\xff/.env")).reason == "protected_target"


def test_a_tree_too_large_to_check_is_refused(walk, monkeypatch):
    monkeypatch.setattr(floor, "MAX_ENTRIES", 2)
    assert walk("a", "b", "c").reason == "scope_underivable"
    assert walk(scopes=[]).reason == "scope_not_granted"


def test_many_places_are_checked_in_batches_and_keep_their_order(place):
    places = [Place(f"/data/{n}/{'.env' if n % 700 == 0 else 'a'}", False, False) for n in range(2500)]
    assert place[1].floor().among(places) == places[::700]
