"""Nested policies: `package kernos.policies.finance.refunds` is the policy `finance.refunds`.

The core finds every policy in one step, as `data.kernos.policies[name]`. A look-up of two variable steps could reach
any rule of any policy, tests included, which opa refuses as recursion. So a bundle has an alias for each nested policy.
"""

import json

from kernos.policy.check.syntax import DECIDING, POLICIES, spell
from kernos.policy.sources import Source


def aliases(nested: list[str]) -> list[Source]:
    return [_alias(f"core/nested/{number}.rego", name) for number, name in enumerate(nested)]


def _alias(path: str, name: str) -> Source:
    package = "".join(f"[{json.dumps(step)}]" for step in name.split("."))
    rules = [f"{rule} := {spell('data', POLICIES)}{package}.{rule}\n" for rule in DECIDING]
    return Source(path, "\n".join([f"package {spell('', (*POLICIES, name))}\n", *rules]), f"the policy {name}", True)
