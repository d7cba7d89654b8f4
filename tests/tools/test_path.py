import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernos import Underivable
from kernos.tools.files.deriver import PathDeriver, resolve


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    top = tmp_path_factory.mktemp("paths").resolve()
    for folder in ("exports/q1", "hr/deep", "exports/odd*"):
        (top / folder).mkdir(parents=True)
    (top / "hr/pay.csv").touch()
    links = {"out": "../hr", "deep": top / "hr/deep", "loop": "loop", "gone": "../hr/new.csv", "q1/up": ".."}
    for name, target in links.items():
        (top / "exports" / name).symlink_to(target)
    return top


def scopes(path, writes=False, **settings):
    return PathDeriver.model_validate({"arg": "path", **settings}).reach(str(path), writes).scopes


@pytest.mark.parametrize("path", ["deep/../pay.csv", "missing/../out/pay.csv", "gone", "q1/up/out//./pay.csv"])
def test_links_and_dots_lead_where_the_os_would_go(top, path):
    assert scopes(f"{top}/exports/{path}") == (f"fs:path:{top}/hr",)


@pytest.mark.parametrize("path", ["loop/x", "loop/../out/pay.csv", "odd*/x", "n" * 300, "a/" * 3000])
def test_a_path_that_cannot_be_followed_or_named_is_underivable(top, path):
    with pytest.raises(Underivable):
        scopes(f"{top}/exports/{path}")


@pytest.mark.parametrize("path", ["", "~/notes", "~"])
def test_a_root_does_not_explain_a_home_folder(top, path):
    with pytest.raises(Underivable):
        scopes(path, root=str(top))


def test_writing_to_a_folder_needs_its_tree(top):
    assert scopes(top / "hr", writes=True) == (f"fs:path:{top}", f"fs:path:{top}/hr/*")


def test_the_top_folder_has_a_name():
    assert (scopes("/x"), scopes("/", **{"as": "tree"})) == (("fs:path:/",), ("fs:path:/*",))


def test_a_remote_path_is_taken_as_written(top):
    assert scopes(f"{top}/exports/out/pay.csv", resolve=False) == (f"fs:path:{top}/exports/out",)
    with pytest.raises(Underivable):
        scopes("a/../b", resolve=False, root="/srv")


@given(st.lists(st.sampled_from(["exports", "hr", "out", "deep", "q1", "up", "..", ".", "", "pay.csv"]), max_size=7))
def test_a_path_that_opens_resolves_to_the_file_that_opened(top, names):
    path = "/".join([str(top), *names])
    if os.access(path, os.F_OK):
        assert resolve(path).path == os.path.realpath(path, strict=True)


def test_a_root_that_is_pointed_elsewhere_later_lends_its_name_to_nothing(top, tmp_path):
    root = tmp_path.resolve() / "share"
    root.symlink_to(top / "exports")
    deriver = PathDeriver(arg="path", root=str(root))
    assert deriver.reach("pay.csv", False).scopes == (f"fs:path:{root}",)
    root.unlink()
    root.symlink_to(top / "hr")
    assert deriver.reach("pay.csv", False).scopes == (f"fs:path:{top}/hr",)
