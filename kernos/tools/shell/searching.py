"""The hidden files of which a search would show a line. Whether one is protected is for Rego to say.

Credentials have hidden names. A repository that holds them stays searchable, since only a match counts.
"""

import os
import re
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from kernos import deadline
from kernos.tools.shell.words import unbraced

MOST_FOLDERS = 300
"""The nearest ones are looked at, so that a search of a huge tree is decided as quickly as any."""
_MOST_INSIDE, _MOST_BYTES = 16, 256 * 1024
_CLASSES = {"upper": "A-Z", "lower": "a-z", "alpha": "A-Za-z", "alnum": "A-Za-z0-9", "digit": "0-9", "space": r"\s"}
_INSTALLED = ("node_modules", "site-packages")


class Search(NamedTuple):
    pattern: str
    """As ripgrep reads it. An empty one matches every line."""
    globs: tuple[str, ...] = ()
    """The files to search, and after a `!` those to leave out."""
    skips_hidden: bool = False
    skips_ignored: bool = False

    def shows(self, top: str) -> Iterator[str]:
        matches = _matcher(self.pattern)
        globs = [each for glob in self.globs for each in unbraced(glob)]
        wanted, unwanted = [each for each in globs if each[:1] != "!"], [each[1:] for each in globs if each[:1] == "!"]
        # A glob that asks for a file overrides both reasons to skip it.
        for file in _hidden_files(top) if wanted or not self.skips_hidden else ():
            deadline.check()
            names = file.relative_to(top).parts
            if any(_fits(names[: depth + 1], unwanted) for depth in range(len(names))):
                continue
            if (wanted and not _fits(names, wanted)) or not any(map(matches, _lines(file))):
                continue
            if wanted or not (self.skips_ignored and _is_ignored(file)):
                yield str(file)


def from_basic(pattern: str) -> str:
    """In plain grep's patterns, these signs are operators only after a backslash."""
    return re.sub(
        r"\\([(){}|+?])|(\\.)|([(){}|+?]|\$(?=[\w{]))", lambda sign: sign[1] or sign[2] or f"\\{sign[3]}", pattern
    )


def from_fixed(text: str) -> str:
    return re.sub(r"[\\.^$*+?()[\]{}|]", r"\\\g<0>", text)


def _matcher(pattern: str) -> Callable[[str], bool]:
    """Unlike `re`, this engine is ripgrep's, and takes linear time. A pattern that it cannot read could match."""
    from jsonschema_rs import Draft202012Validator, RegexOptions

    # The validator would take a class such as `[:upper:]` for its letters.
    pattern = re.sub(r"\[:(\w+):\]", lambda name: _CLASSES.get(name[1], r"\s\S"), pattern)
    try:
        return Draft202012Validator({"pattern": pattern}, pattern_options=RegexOptions()).is_valid
    except ValueError:
        return bool


def _fits(names: tuple[str, ...], globs: list[str]) -> bool:
    plain = (re.sub(r"^(\*\*/|\.?/)+|/$", "", glob) for glob in globs)
    return any(fnmatchcase("/".join(names[at:]), glob) for glob in plain for at in range(len(names)))


def _hidden_files(top: str) -> Iterator[Path]:
    """With the first files in each hidden folder, such as `.aws`. Searches follow no symlinks, so neither does this."""
    folders = [(top, False)]
    for folder, is_hidden in islice(folders, MOST_FOLDERS):
        deadline.check()
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in islice(entries, _MOST_INSIDE if is_hidden else None):
                if entry.is_file(follow_symlinks=False) and (is_hidden or entry.name[0] == "."):
                    yield Path(entry.path)
                elif entry.is_dir(follow_symlinks=False) and not is_hidden and entry.name not in _INSTALLED:
                    folders.append((entry.path, entry.name[0] == "."))


def _lines(file: Path) -> list[str]:
    with suppress(OSError), file.open("rb") as content:
        return content.read(_MOST_BYTES).decode("utf-8-sig", errors="replace").splitlines()
    return []


def _is_ignored(file: Path) -> bool:
    command = ["git", "-c", "core.fsmonitor=false", "check-ignore", "--quiet", "--", f"./{file.name}"]
    with suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(command, cwd=file.parent, capture_output=True, timeout=1, check=False)
        return done.returncode == 0
    return False
