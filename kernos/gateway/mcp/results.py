"""Results on their way from a tool to the client."""

from typing import Any

from kernos.documents import to_json
from kernos.gateway.outputs import WITHHELD, maskable, text_of

Result = dict[str, Any]
Screened = Result | list[Any]


def screened(result: Result, masking: bool) -> Screened:
    """What may be passed on. For masking it is `[texts, structured content]`, where no key is the protocol's own."""
    content = result["content"] if isinstance(result.get("content"), list) else []
    if not masking:
        return {"content": content} | {key: result[key] for key in result.keys() & {"structuredContent"}}
    kept = texts(content)
    # Structured content often wraps the very text that had to be withheld.
    structured = result.get("structuredContent")
    return [kept, structured if isinstance(structured, dict) and WITHHELD not in kept else None]


def texts(blocks: list[Any]) -> list[str]:
    """Of each content block, the text in which fields can be masked."""
    return [text if isinstance(text, str) else WITHHELD for text in maskable(blocks)]


def as_data(result: Result) -> Any:
    """What the tool answered, without the protocol's wrapping. SDKs put what is no object under `result`."""
    if isinstance(structured := result.get("structuredContent"), dict):
        return structured["result"] if structured.keys() == {"result"} else structured
    return text_of(result.get("content"))


def delivered(kept: Screened, is_modern: bool = False, failed: bool = False) -> Result:
    if isinstance(kept, list):
        lines, structured = kept
        kept = {"content": [{"type": "text", "text": text} for text in lines]}
        if structured is not None:
            kept["structuredContent"] = structured
    if not is_modern and not isinstance(kept.get("structuredContent", {}), dict):
        kept = {"content": kept["content"]}  # Older versions have only objects there.
    return {**kept, "isError": failed}


def of_executor(result: Any) -> Result:
    return delivered([[result if isinstance(result, str) else to_json(result).decode()], None])


def error(text: str) -> Result:
    return delivered([[text], None], failed=True)
