"""What the MCP gateway adds to a read: the reference filesystem server, directly and through `kernos mcp`."""

import asyncio
import os
import statistics
import tempfile
import time
from pathlib import Path

from mcp import Client, StdioServerParameters

from tests.support.mcp_servers import reference_server
from tests.support.site import KERNOS, Site

ROUNDS, CALLS, TARGET_MS = 20, 50, 1.5


async def _read(client: Client, files: list[Path]) -> list[float]:
    took = []
    for file in files:
        start = time.perf_counter()
        result = await client.call_tool("read_text_file", {"path": str(file)})
        took.append((time.perf_counter() - start) * 1000)
        assert not result.is_error, result
    return took


async def _measure(site: Site) -> None:
    files = [site.files / f"{number}.txt" for number in range(ROUNDS * CALLS)]
    for file in files:
        file.write_text("an invoice\n" * 100)
    server = [*reference_server("filesystem"), str(site.files)]
    environment = {**os.environ, "KERNOS_REMIT": site.token(scopes=[f"fs:path:{site.files}/*"])}
    arguments = ["mcp", "--config", str(site.config), "--", *server]
    async with (
        Client(StdioServerParameters(command=server[0], args=server[1:])) as direct,
        Client(StdioServerParameters(command=str(KERNOS), args=arguments, env=environment)) as proxied,
    ):
        for client in (direct, proxied):
            await _read(client, files[:1] * 500)
        # Within a second, the same facts get the same answer without a second question to OPA.
        for name, chosen in {"one file again": files[:1] * len(files), "a new file each time": files}.items():
            bare, through = [], []
            for start in range(0, len(chosen), CALLS):  # In turns, so that both meet the same noise.
                bare += await _read(direct, chosen[start : start + CALLS])
                through += await _read(proxied, chosen[start : start + CALLS])
            before, after = statistics.median(bare), statistics.median(through)
            print(
                f"  {site.settings['engine']:<8}{name:<21} direct {before:.2f} ms, "
                f"through the gateway {after:.2f} ms ({after / before:.1f}x), added {after - before:.2f} ms"
            )


def main() -> None:
    print(f"read_text_file over stdio, medians (target: under {TARGET_MS} ms added)")
    tools = {"fs.read_text_file": {"writes": False, "scopes": [{"from": "path", "arg": "path"}]}}
    for engine in ("sidecar", "wasm"):
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(_measure(Site(Path(folder), tools=tools, engine=engine)))
