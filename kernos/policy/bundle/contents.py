"""What a bundle holds, and how that is laid out as the files of a standard OPA bundle."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Self

import msgspec

from kernos.errors import ConfigError
from kernos.policy.bundle.archive import BadBundle
from kernos.policy.bundle.data import canonical
from kernos.policy.check import Analysis, analyse
from kernos.policy.input import CONTRACT, Reads, ToolShape
from kernos.policy.nesting import aliases
from kernos.policy.numerals import HELPERS, mended
from kernos.policy.sources import Source

MANIFEST, DATA, SIGNATURES = ".manifest", "data.json", ".signatures.json"
API_RULE = "system/authz.rego"
"""Only for a stock OPA, and no source: it has no part in a decision."""
HIGHEST_VERSION = 2**53


class Label(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """`data.kernos.bundle`."""

    revision: str
    contract: int
    name: str
    version: Annotated[int, msgspec.Meta(ge=0, le=HIGHEST_VERSION)]
    policies: dict[str, bool]
    always: tuple[str, ...]
    expires_at: int | None


class _Notes(msgspec.Struct, omit_defaults=True):
    """What Kernos keeps in the manifest's `metadata`."""

    builtin: list[str]
    built_at: int | None
    written: dict[str, str] = {}
    """The author's text of each file whose numbers are mended for a stock OPA."""


@dataclass(frozen=True)
class Bundle:
    """Rego and data that decide together. The revision is a digest of all of it."""

    sources: tuple[Source, ...]
    documents: dict[str, Any]
    """`data` without the label, and so the same for each version of one policy."""
    label: Label
    built_at: int | None = None

    @classmethod
    def assemble(
        cls,
        sources: Iterable[Source],
        documents: dict[str, Any],
        *,
        always: Iterable[str] = (),
        name: str = "local",
    ) -> Self:
        """A bundle of version 0, which is not for publishing."""
        ordered = tuple(sorted(sources, key=lambda source: source.path))
        analysis = analyse(ordered, documents)
        if analysis.nested:
            ordered = tuple(sorted([*ordered, *aliases(analysis.nested)], key=lambda source: source.path))
            analysis = analyse(ordered, documents)
        policies = dict.fromkeys(sorted(analysis.policies), True)
        label = Label("", CONTRACT, name, 0, policies, tuple(sorted(set(always))), None)
        bundle = cls(ordered, documents, label).versioned(0)
        bundle.__dict__["analysis"] = analysis
        bundle.require(label.always)
        return bundle

    def versioned(self, version: int, built_at: int | None = None, expires_at: int | None = None) -> Self:
        label = msgspec.structs.replace(self.label, revision="", version=version, expires_at=expires_at)
        texts = {source.path: source.text for source in self.sources}
        digest = hashlib.sha256(canonical([texts, self.documents, msgspec.to_builtins(label)])).hexdigest()
        revision = f"{label.name}-{version}-{digest[:16]}" if version else f"{label.name}-{digest[:16]}"
        return replace(self, label=msgspec.structs.replace(label, revision=revision), built_at=built_at)

    @property
    def revision(self) -> str:
        return self.label.revision

    @property
    def lifetime(self) -> int | None:
        expires_at = self.label.expires_at
        return None if expires_at is None else expires_at - (self.built_at or 0)

    @property
    def data(self) -> dict[str, Any]:
        """All that the rules see as `data`."""
        label = {**msgspec.to_builtins(self.label), "always": list(self.label.always)}
        return {**self.documents, "kernos": {**self.documents["kernos"], "bundle": label}}

    @cached_property
    def analysis(self) -> Analysis:
        return analyse(list(self.sources), self.documents)

    @cached_property
    def reads(self) -> Reads:
        return self.analysis.reads(self.label.always)

    def require(self, always: Iterable[str]) -> None:
        for name in always:
            if name not in self.label.policies:
                known = ", ".join(list(self.label.policies)[:30])
                raise ConfigError(f"always: no policy is named {name!r}; there are: {known}")

    def admit(self, tools: Mapping[str, ToolShape]) -> None:
        """Raise `ConfigError` for whatever could fail open with these tools."""
        self.analysis.admit(tools)
        if self.label.policies != dict.fromkeys(self.analysis.policies, True):
            raise ConfigError("the bundle's list of policies does not match its Rego; build it again")
        self.require(self.label.always)

    def summary(self, now: float) -> dict[str, Any]:
        label = self.label
        return {
            "name": label.name,
            "version": label.version,
            "revision": label.revision,
            "contract": label.contract,
            "policies": list(label.policies),
            "always": list(label.always),
            "built_at": self.built_at,
            "expires_at": label.expires_at,
            "expired": label.expires_at is not None and now >= label.expires_at,
        }

    def files(self, *, for_any_opa: bool = True) -> dict[str, bytes]:
        """For an OPA of any version, and then the same on every machine; or else for this machine's OPA alone."""
        texts = {source.path: source.text for source in self.sources}
        changed = mended(self.sources, for_any_opa=for_any_opa)
        written = {path: text for path, text in texts.items() if path in changed}
        notes = _Notes([source.path for source in self.sources if source.builtin], self.built_at, written)
        # The empty root owns everything, which makes OPA refuse every write through its API.
        manifest = {
            "revision": self.revision,
            "roots": [""],
            "rego_version": 1,
            "metadata": {"kernos": msgspec.to_builtins(notes)},
        }
        rego = {path: text.encode() for path, text in (texts | changed).items()}
        return {MANIFEST: canonical(manifest), DATA: canonical(self.data), **rego}

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Self:
        """Read what `files` wrote. This says nothing about who wrote it."""
        for path in files.keys() - {MANIFEST, DATA, SIGNATURES}:
            if not path.endswith(".rego"):
                raise BadBundle(f"it holds {path[:200]!r}, which no Kernos bundle does")
        try:
            manifest, documents = json.loads(files[MANIFEST]), json.loads(files[DATA])
            label = _read_label(documents["kernos"].pop("bundle"))
            notes = msgspec.convert(manifest["metadata"]["kernos"], _Notes)
            builtin = set(notes.builtin)
            sources = tuple(
                Source(path, notes.written.get(path, files[path].decode()), path, path in builtin)
                for path in sorted(files)
                if path.endswith(".rego") and path not in (API_RULE, HELPERS)
            )
            bundle = cls(sources, documents, label).versioned(label.version, notes.built_at, label.expires_at)
        except (LookupError, TypeError, AttributeError, ValueError, RecursionError, msgspec.ValidationError):
            raise BadBundle("it is not a Kernos bundle; build it with `kernos bundle build`") from None
        if bundle.label != label or manifest.get("revision") != label.revision or manifest.get("roots") != [""]:
            raise BadBundle("its manifest or revision does not match its content")
        return bundle


def _read_label(label: dict[str, Any]) -> Label:
    # Before all else, as another contract may have another label.
    if label["contract"] != CONTRACT:
        raise BadBundle(
            f"bundle {label.get('name')!r:.80} was built for input contract {label['contract']!r:.20}, and this "
            f"Kernos speaks contract {CONTRACT}; build it with the Kernos release that loads it"
        )
    return msgspec.convert(label, Label)
