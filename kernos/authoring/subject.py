"""Which policy a command is about: the configured one, or folders, a bundle definition or a bundle that it names."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from kernos.config import Config, load
from kernos.config.unused import OF_A_GATEWAY
from kernos.decision.facts.shapes import tool_shapes
from kernos.documents import read_yaml
from kernos.errors import ConfigError
from kernos.policy.bundle.archive import BadBundle
from kernos.policy.bundle.contents import Bundle
from kernos.policy.bundle.definition import Definition
from kernos.policy.input import ToolShape
from kernos.policy.loading import bundle_from_archive, bundle_from_folders
from kernos.policy.settings import BundleSource, RemoteOpa
from kernos.tools import registry

_USUAL_CONFIG = Path("kernos.yaml")
_BESIDE_A_NAMED_POLICY = OF_A_GATEWAY | {"bundle", "engine"}


@dataclass(frozen=True)
class Subject:
    config: Config
    """With this policy's `policies`, `data` and `always` in the place of its own."""
    archive: Path | None = None
    inherited: tuple[str, ...] = ()
    """The configuration's `always`, where another policy is named. Those that it holds stay on."""

    @classmethod
    def find(cls, config_file: Path, named: Sequence[Path] = ()) -> Self:
        """A policy that is named can do without a configuration, and then has no tools."""
        for path in named:
            if not path.exists():
                raise ConfigError(f"{path} does not exist; name a policy folder, a bundle definition or a bundle")
        whole = [path for path in named if path.is_file() and path.suffix.lower() in (".yaml", ".yml", ".gz", ".tgz")]
        if whole and len(named) > 1:
            raise ConfigError(f"{whole[0]} stands for a whole policy; name it alone")
        if whole and whole[0].suffix.lower() in (".yaml", ".yml"):
            return cls.defined(read_yaml(whole[0], Definition), config_file)
        config = _load_if_there(config_file) if named else load(config_file, unused=OF_A_GATEWAY)
        if not named:
            return cls(config)
        if whole:
            return cls(config.model_copy(update={"policies": (), "always": ()}), whole[0], config.always)
        own = {"policies": tuple(named), "always": (), "bundle": None}
        return cls(config.model_copy(update=own), None, config.always)

    @classmethod
    def defined(cls, definition: Definition, config_file: Path = _USUAL_CONFIG) -> Self:
        """The policy of a bundle definition, with the tools of its own `config` if it has one."""
        config = (
            load(definition.config, unused=_BESIDE_A_NAMED_POLICY) if definition.config else _load_if_there(config_file)
        )
        own = {"policies": definition.policies, "data": definition.data, "always": definition.always, "bundle": None}
        return cls(config.model_copy(update=own), None, config.always)

    @property
    def folders(self) -> list[Path]:
        """Where its Rego and tests are, by the shortest name from here."""
        here = Path.cwd()
        return [path.relative_to(here) if path.is_relative_to(here) else path for path in self.config.policies]

    @cached_property
    def tools(self) -> dict[str, ToolShape]:
        return tool_shapes(registry.configured_tools(self.config), self.config)

    @property
    def engine(self) -> str:
        return "wasm" if self.config.engine == "wasm" else "sidecar"

    @property
    def always(self) -> tuple[str, ...]:
        kept = [name for name in self.inherited if name in self.bundle.label.policies]
        return tuple(sorted({*self.config.always, *self.bundle.label.always, *kept}))

    def require_local(self) -> None:
        """Raise `ConfigError` if the policy is somewhere that cannot be read from here."""
        if isinstance(self.config.engine, RemoteOpa) and not (self.archive or self.config.policies):
            raise ConfigError("the policy is in the OPA at `engine`; name its folder, definition or bundle file")
        for folder in self.folders:
            if not folder.exists():
                raise ConfigError(f"cannot read policies from {folder}: it does not exist; create it or correct it")

    @cached_property
    def bundle(self) -> Bundle:
        self.require_local()
        config = self.config
        if self.archive:
            return bundle_from_archive(self.archive, config.bundle.keys if config.bundle else None)
        if config.bundle:
            return _published(config.bundle, config.state_folder)
        return bundle_from_folders(self.folders, data=config.data, always=config.always)


def _load_if_there(file: Path) -> Config:
    """Only the usual file may be absent, and then there are no tools."""
    return load(file, unused=_BESIDE_A_NAMED_POLICY) if file != _USUAL_CONFIG or os.path.lexists(file) else Config()


def _published(source: BundleSource, state: Path) -> Bundle:
    """What a Kernel would decide by, without becoming its last good bundle."""
    from kernos.policy.bundle.feeds import open_feed
    from kernos.policy.bundle.last_good import LastGood
    from kernos.policy.bundle.signing import read_public_keys, verify

    keys, feed = read_public_keys(source.keys), open_feed(source)
    kept = LastGood(state, source.name, keys)
    try:
        bundle = verify(feed.fetch() or b"", keys).bundle
        if bundle.label.name != source.name:
            raise BadBundle(f"it is the bundle {bundle.label.name!r}, not {source.name!r}")
        if mark := kept.mark():
            mark.refuse_if_behind(bundle.label)
    except (OSError, BadBundle) as error:
        if not kept.archive.exists():
            raise ConfigError(f"bundle: {feed.place} cannot be used: {error}") from None
        return bundle_from_archive(kept.archive, source.keys)
    return bundle
