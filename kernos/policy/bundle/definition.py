"""A bundle's definition, and the checks and tests that stand between it and a bundle."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from kernos.errors import KernosError
from kernos.policy.bundle.archive import pack
from kernos.policy.bundle.contents import Bundle
from kernos.policy.facts import ToolShape
from kernos.policy.loading import bundle_from_folders
from kernos.policy.program import run_opa
from kernos.policy.settings import BundleName
from kernos.policy.sources import fixture_sources, read_tests
from kernos.settings import Duration, LocalPath, Settings


class Definition(Settings):
    name: BundleName
    policies: tuple[LocalPath, ...] = ()
    always: tuple[str, ...] = ()
    data: dict[str, Any] = Field(default_factory=dict)
    lifetime: Annotated[Duration, Field(ge=1)] | None = None
    config: LocalPath | None = None
    """The `kernos.yaml` whose tools the policies are checked against."""

    def checked(self, tools: Mapping[str, ToolShape]) -> Bundle:
        """The bundle, still without a version, unless `kernos policy check` would find anything."""
        bundle = bundle_from_folders(self.policies, data=self.data, always=self.always, name=self.name)
        if findings := bundle.analysis.findings(tools):
            raise KernosError("\n  ".join(["nothing was built, as the checks found:", *map(str, findings)]))
        return bundle

    def run_rego_tests(self, bundle: Bundle) -> int:
        """Run the `*_test.rego` files against the bundle, and return how many tests passed."""
        tests = read_tests(self.policies)
        if not tests:
            return 0
        sources = {source.path: source.text.encode() for source in (*tests, *fixture_sources())}
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "bundle.tar.gz").write_bytes(pack({**bundle.files(), **sources}, compression=0))
            done = run_opa("test", "--fail-on-empty", "--format=json", "--bundle", "bundle.tar.gz", cwd=folder)
        results = json.loads(done.stdout) if done.stdout.startswith(b"[") else []
        if done.returncode:
            origins = {test.path: test.origin for test in tests}
            failed = [
                f"{origins.get(at['file'].lstrip('/'), at['file'])}:{at['row']}: {result['name']}"
                for result in results
                if (at := result["location"]) and result.keys() & {"fail", "error", "skip"}
            ]
            causes = failed or [(done.stderr + done.stdout).decode(errors="replace").strip()]
            raise KernosError("\n  ".join(["nothing was built, as these tests did not pass:", *causes]))
        return len(results)
