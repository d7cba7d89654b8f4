"""Recipes: a policy, its scenarios, and what they need in the configuration.

Each is a folder in `recipes/`, with `policy.rego`, `scenarios.yaml`, `kernos.yaml` and `about.txt`, whose first line
says what it does and whose rest says what to adapt. In all four, `NAME` stands for the policy's name. Facts and data
classes start with it, so that a recipe can be used twice.
"""

import re
from pathlib import Path
from typing import NamedTuple

import yaml

from kernos.authoring.additions import Entries, adding, entries_of
from kernos.authoring.scaffold import check_name, create, package_of
from kernos.config import load
from kernos.config.includes import Files
from kernos.config.unused import OF_A_GATEWAY
from kernos.errors import ConfigError

_RECIPES = Path(__file__).with_name("recipes")


class Written(NamedTuple):
    files: list[Path]
    added: list[str]
    """Entries of the configuration, such as `tools.mail.send`."""
    kept: list[str]
    """Tools that the configuration describes otherwise than the recipe."""
    adapt: str


def recipes() -> dict[str, str]:
    """What each does, by name."""
    return {file.parent.name: file.read_text("utf-8").split("\n")[0] for file in sorted(_RECIPES.glob("*/about.txt"))}


def write_recipe(recipe: str, folder: Path, name: str, config: Path) -> Written:
    """Write all of it, or nothing."""
    if recipe not in (known := recipes()):
        listed = "".join(f"\n  {each:{max(map(len, known))}}  {summary}" for each, summary in known.items())
        raise ConfigError(f"there is no recipe {recipe!r}; the recipes are:{listed}")
    check_name(name)
    load(config, unused=OF_A_GATEWAY)

    def text(file: str) -> str:
        written = (_RECIPES / recipe / file).read_text("utf-8").replace("kernos.policies.NAME", package_of(name))
        return re.sub(r"\bNAME\b", name, re.sub(r"\bNAME_", re.sub(r"[-.]", "_", name) + "_", written))

    missing, kept = _compared(entries_of(text("kernos.yaml")), config)
    files = {folder / f"{name}.rego": text("policy.rego"), folder / f"{name}_test.yaml": text("scenarios.yaml")}
    with adding(config, missing):
        create(files)
    added = [f"{section}.{key}" for section, entries in missing.items() for key in entries]
    return Written(list(files), added, kept, text("about.txt").partition("\n")[2].strip("\n"))


def _compared(needed: Entries, config: Path) -> tuple[Entries, list[str]]:
    """The entries that the configuration lacks, and the tools that it has in another form."""
    documents, kept = Files(config).read().values(), []
    missing: Entries = {}
    for section, entries in needed.items():
        present = {key: entry for each in documents for key, entry in (each.get(section) or {}).items()}
        for key, text in entries.items():
            if key not in present:
                missing.setdefault(section, {})[key] = text
            elif present[key] != yaml.safe_load(text)[key]:
                if section != "tools":
                    raise ConfigError(f"{config} has another {section}.{key} already; choose another name")
                kept.append(key)
    return missing, kept
