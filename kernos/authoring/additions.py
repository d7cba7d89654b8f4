"""Adding entries to `kernos.yaml` as text, so that its comments, order and spelling stay as they are.

The new text replaces the old only if it loads, and holds exactly the old settings and the added ones.
"""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from textwrap import dedent, indent

import yaml

from kernos.config import assemble
from kernos.config.includes import Files
from kernos.config.unused import OF_A_GATEWAY
from kernos.documents import load_yaml, parse_yaml, to_json
from kernos.errors import ConfigError
from kernos.folders import replace_file
from kernos.tools.registry import configured_tools

Entries = dict[str, dict[str, str]]
"""The YAML of each entry, by section and name."""


def entries_of(text: str) -> Entries:
    """Those of a text whose sections are all blocks."""
    top = yaml.compose(text, yaml.SafeLoader)
    return {
        section.value: {
            key.value: dedent(text[key.start_mark.index - key.start_mark.column : _end(text, entries, key)])
            for key, _ in entries.value
        }
        for section, entries in (top.value if top else ())
    }


@contextmanager
def adding(file: Path, entries: Entries) -> Iterator[None]:
    """The file changes when the block ends, and not at all if the block raises."""
    if not entries:
        yield
        return
    content = _drafted(file, entries)
    yield
    found = file.stat()
    replace_file(file.resolve(), content, stat.S_IMODE(found.st_mode))
    with suppress(PermissionError):
        os.chown(file, found.st_uid, found.st_gid)


def _drafted(file: Path, entries: Entries) -> bytes:
    expected, blocks = load_yaml(file), {section: "".join(named.values()) for section, named in entries.items()}
    for section, block in blocks.items():
        expected[section] = (expected.get(section) or {}) | yaml.safe_load(block)
    is_right = False
    with suppress(UnicodeError, yaml.YAMLError, ConfigError):
        text = file.read_bytes().decode()
        for section, block in blocks.items():
            text = _with(text, section, block)
        is_right = parse_yaml(text.encode(), str(file)) == expected
    if not (is_right and os.access(file, os.W_OK) and os.access(file.resolve().parent, os.W_OK)):
        why = "is read-only" if is_right else "is not UTF-8, or is laid out so that an addition could change the rest"
        lines = "".join(f"{section}:\n{indent(block, '  ')}" for section, block in blocks.items())
        raise ConfigError(f"{file} {why}; add these entries yourself, and run the command again:\n\n{lines}")
    try:
        configured_tools(assemble(Files(file), expected, OF_A_GATEWAY))
    except ConfigError as error:
        raise ConfigError(f"{file} would not load with the additions: {str(error).removeprefix(f'{file}: ')}") from None
    return text.encode()


def _with(text: str, section: str, block: str) -> str:
    # Not the loader in C, whose positions are not those of the characters.
    top = yaml.compose(text, yaml.SafeLoader)
    assert isinstance(top, yaml.MappingNode)
    key, node = next(((key, node) for key, node in top.value if key.value == section), (None, None))
    if key is None or node is None:
        block = f"\n{section}:\n{indent(block, '  ')}"
        if top.flow_style:
            return _in_braces(text, top, block)
        return _at(text, top.end_mark.index, indent(block, " " * top.start_mark.column))
    if not isinstance(node, yaml.MappingNode):
        # An empty section, which may be spelt `null` or `~`.
        added = _at(text, _end(text, top, key), indent(block, " " * (key.start_mark.column + 2)))
        return added[: node.start_mark.index] + added[node.end_mark.index :]
    if node.flow_style:
        return _in_braces(text, node, block)
    return _at(text, _end(text, top, key), indent(block, " " * node.value[0][0].start_mark.column))


def _end(text: str, mapping: yaml.MappingNode, key: yaml.Node) -> int:
    """Where the key's lines end: before the blank lines and comments that lead to what follows."""
    later = [other.start_mark for other, _ in mapping.value if other.start_mark.index > key.start_mark.index]
    lines = text[: (later[0] if later else mapping.end_mark).index].splitlines(keepends=True)
    while re.fullmatch(rf"\s*| {{0,{key.start_mark.column}}}#.*\s*", lines[-1]):
        lines.pop()
    return sum(map(len, lines))


def _at(text: str, index: int, lines: str) -> str:
    lines = lines if text[:index].endswith("\n") else f"\n{lines}"
    return text[:index] + (lines.replace("\n", "\r\n") if "\r\n" in text else lines) + text[index:]


def _in_braces(text: str, mapping: yaml.MappingNode, block: str) -> str:
    index = text.index("{", mapping.start_mark.index) + 1
    return text[:index] + to_json(yaml.safe_load(block)).decode()[1:-1] + ", " * bool(mapping.value) + text[index:]
