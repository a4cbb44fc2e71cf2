"""The official Python client. Reads [name, arguments] lines, and prints each result."""

import asyncio
import json
import os
import sys

installed, command, *args = sys.argv[1:]
sys.path.insert(0, f"{installed}/python")


def show(model, **more):
    print(json.dumps(model.model_dump(by_alias=True, exclude_none=True) | more), flush=True)


async def main():
    from mcp import Client, StdioServerParameters

    progress = []

    async def on_progress(done, total, message):
        progress.append(message)

    server = StdioServerParameters(command=command, args=args, env=dict(os.environ))
    async with Client(server) as client:
        show(await client.list_tools())
        while line := await asyncio.to_thread(sys.stdin.readline):
            progress.clear()
            result = await client.call_tool(*json.loads(line), progress_callback=on_progress)
            show(result, progress=progress)


asyncio.run(main())
