"""Tools' outputs, as SDKs and MCP wrap them. What cannot be searched for a hidden field is withheld."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from kernos.documents import from_json

WITHHELD = "[withheld by Kernos: this remit may not see some fields, and only in JSON can they be masked]"
_BLOCKS = ("text", "image", "image_url", "audio", "file", "resource", "resource_link")


def maskable(output: Any) -> Any:
    """A tool's output without the parts in which redaction cannot find a field: free text, images and files.

    A content block becomes its text.
    """
    if isinstance(output, list | tuple):
        return [maskable(part) for part in output]
    fields = output if isinstance(output, Mapping) else getattr(output, "__dict__", {})
    if fields.get("type") in _BLOCKS and fields.keys() & {*_BLOCKS, "data", "uri", "url", "base64", "file_data"}:
        holder = fields.get("resource", fields)
        output = holder.get("text", b"") if isinstance(holder, Mapping) else b""
    if not isinstance(output, str | bytes):
        return output
    with suppress(ValueError):
        if isinstance(output, str) and isinstance(from_json(output.encode()), dict | list):
            return output
    return WITHHELD


def text_of(content: Any) -> Any:
    """The text of a list of content blocks. Anything else stays as it is."""
    blocks = content if isinstance(content, list) else [content]
    fields = [block if isinstance(block, Mapping) else getattr(block, "__dict__", {}) for block in blocks]
    texts = [each["text"] for each in fields if each.get("type") == "text" and isinstance(each.get("text"), str)]
    return "\n".join(texts) if texts else content
