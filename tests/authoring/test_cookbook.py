from types import SimpleNamespace

import pytest

from kernos.authoring.cookbook import recipes
from kernos.cli.init import lay_out


@pytest.fixture
def project(tmp_path):
    lay_out(tmp_path)
    return SimpleNamespace(folder=tmp_path, config=tmp_path / "kernos.yaml")


@pytest.mark.parametrize("recipe", recipes())
def test_a_recipe_passes_check_and_its_scenarios_in_a_new_project(project, kernos, recipe):
    assert kernos(project, "policy", "new", "my-rule", "--from", recipe).exit_code == 0
    for command in (["check"], ["test", "--min-coverage", "100"]):
        done = kernos(project, "policy", *command)
        assert done.exit_code == 0, done.output
