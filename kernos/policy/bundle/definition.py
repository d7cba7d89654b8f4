"""A bundle's definition, and the checks that stand between it and a bundle."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from kernos.errors import KernosError
from kernos.policy.bundle.contents import Bundle
from kernos.policy.input import ToolShape
from kernos.policy.loading import bundle_from_folders
from kernos.policy.settings import BundleName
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
