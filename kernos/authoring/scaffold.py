"""A new policy and its test, which name no tool and so pass under any configuration."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from string import Template

from kernos.errors import ConfigError
from kernos.policy.check.syntax import DECIDING, POLICIES, spell
from kernos.policy.sources import core_sources

_POLICY = Template("""\
# METADATA
# title: "$name"
# description: A person looks in before a long run writes again.
package $package

import data.kernos.supervision

# A policy only tightens. It asks for approval, as here, or refuses:
#
#   deny contains {"reason": "run_too_long", "detail": "this run has gone on too long"} if {
#       input.usage.calls >= 1000
#   }
require_approval contains {"reason": "long_run", "approver": supervision.manager} if {
	input.call.writes
	input.usage.calls >= 100
}
""")

_TEST = Template("""\
package kernos.policies.${identifier}_test

import data.kernos.testing

test_an_early_write_goes_ahead if {
	decision := testing.decide(["$name"], {"call": {"writes": true}, "usage": {"calls": 99}})
	decision.reason == "within_remit"
}

test_a_late_write_needs_the_manager if {
	decision := testing.decide(["$name"], {"call": {"writes": true}, "usage": {"calls": 100}})
	decision.reason == "long_run"
	decision.approvals[0].approver == {"user": "u-tom"}
}
""")


def write_policy(folder: Path, name: str) -> list[Path]:
    """Create `NAME.rego` and `NAME_test.rego`."""
    check_name(name)
    words = {"name": name, "package": package_of(name), "identifier": name.replace("-", "_")}
    files = {folder / f"{name}.rego": _POLICY.substitute(words), folder / f"{name}_test.rego": _TEST.substitute(words)}
    create(files)
    return list(files)


def check_name(name: str) -> None:
    first, *below = parts = name.split(".")
    if not all(re.fullmatch(r"[a-z][a-z0-9_-]{0,63}", part) for part in parts) or re.search(r"[-_]test$", name):
        raise ConfigError(
            "a policy's name is up to 64 lower-case letters, digits, hyphens and underscores, "
            "starts with a letter and does not end in _test; join such names with dots to nest them"
        )
    if any(f"/policies/{first}/" in source.path for source in core_sources()):
        raise ConfigError(f"{first} is one of the reference policies; choose another name")
    if taken := [part for part in below if part in DECIDING]:
        raise ConfigError(f"`{taken[0]}` is a rule of the policy above; choose another name")


def package_of(name: str) -> str:
    return spell("", (*POLICIES, *name.split(".")))


def create(files: Mapping[Path, str]) -> None:
    """If any of them exists, nothing is written."""
    for file in files:
        if os.path.lexists(file):
            raise ConfigError(f"{file} exists, and a policy is never overwritten; choose another name")
    for file, text in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("x", encoding="utf-8") as handle:
            handle.write(text)
