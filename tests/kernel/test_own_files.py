import pytest


@pytest.fixture(scope="module")
def site(new_site):
    return new_site({"empty.txt": ""})


def reason(site, kernel, tool, path):
    return kernel.decide(site.token(scopes=["fs:*"]), tool, {"path": str(path)}).reason


@pytest.mark.parametrize(
    "name", ["issuer.key", "issuer.pub", "kernos.yaml", "KERNOS.YAML", "state.db", "state.db-wal", "policies/new.rego"]
)
@pytest.mark.parametrize("tool", ["fs.read", "fs.write"])
def test_no_remit_reaches_kernos_own_files(site, kernel, tool, name):
    assert reason(site, kernel, tool, site.folder / name) == "protected_target"


def test_nor_its_socket_or_cache(site, kernel):
    assert {reason(site, kernel, "fs.write", f"{folder}/x") for folder in kernel.policy.own_files} == {
        "protected_target"
    }


def test_nor_through_a_link_or_a_tree(site, kernel):
    (site.files / "soft").symlink_to(site.folder / "issuer.key")
    (site.files / "hard").hardlink_to(site.folder / "issuer.key")
    (site.files / "rule").hardlink_to(site.folder / "policies/empty.txt")
    attempts = [("fs.read", site.files / name) for name in ("soft", "hard", "rule")]
    attempts += [("fs.walk", site.folder.parent), ("fs.write", site.folder)]
    assert {reason(site, kernel, *attempt) for attempt in attempts} == {"protected_target"}


def test_their_neighbours_are_ordinary_files(site, kernel):
    paths = [site.folder / "notes.txt", site.folder / "policies-old/a.rego"]
    assert {reason(site, kernel, "fs.write", path) for path in paths} == {"within_remit"}


def test_a_write_that_names_a_symlink_needs_the_links_folder_too(site, kernel):
    for folder in ("granted", "other"):
        (site.files / folder).mkdir()
    (site.files / "other/link").symlink_to(site.files / "granted/file")
    token, args = site.token(scopes=[f"fs:path:{site.files}/granted"]), {"path": f"{site.files}/other/link"}
    write = kernel.decide(token, "fs.write", args)
    assert (write.reason, write.scopes) == ("scope_not_granted", [f"fs:path:{site.files}/granted"])
    assert f"{site.files}/other" in write.detail
    assert kernel.decide(token, "fs.read", args).allowed
