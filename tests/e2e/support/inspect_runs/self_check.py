"""Runs Inspect's own checks on the provider, and prints each one's exception or null.

stdin has the sandbox's configuration, as JSON.
"""

import asyncio
import json
import sys

from inspect_ai.util._sandbox import self_check
from inspect_ai.util._sandbox.registry import registry_find_sandboxenv


async def main():
    provider, config = registry_find_sandboxenv("cordon"), json.load(sys.stdin)
    await provider.task_init("self-check", config)
    environments = await provider.sample_init("self-check", config, {})
    outcomes = {}

    async def check(*names):
        for name in names:
            try:
                outcomes[name] = await getattr(self_check, name)(environments["default"])
            except Exception as error:
                outcomes[name] = repr(error)

    # These mostly sleep, and share no file with the others.
    sleepy = [name for name in self_check.__all__ if "timeout" in name]
    others = [name for name in self_check.__all__ if name not in sleepy]
    await asyncio.gather(check(*others), *map(check, sleepy))
    await provider.sample_cleanup("self-check", config, environments, False)
    print(json.dumps(outcomes))


asyncio.run(main())
