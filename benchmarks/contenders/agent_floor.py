"""The floor: a bare loop on aiohttp, with no validation, limits or journal."""

import common  # isort: skip

import json
from collections.abc import AsyncIterator

import aiohttp


async def contender(setup: common.Setup) -> AsyncIterator[common.Run]:
    tools = {tool.__name__: tool for tool in common.TOOLS}
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

        async def run() -> str:
            messages = [{"role": "user", "content": common.PROMPT}]
            while True:
                body = {"model": setup.model, "messages": messages}
                async with session.post(
                    f"{setup.base_url}/chat/completions", json=body
                ) as response:
                    reply = (await response.json())["choices"][0]["message"]
                if not reply.get("tool_calls"):
                    return str(reply["content"])
                [call] = reply["tool_calls"]
                function = call["function"]
                output = await tools[function["name"]](**json.loads(function["arguments"]))
                messages += reply, {"role": "tool", "tool_call_id": call["id"], "content": output}

        yield run


if __name__ == "__main__":
    common.main(contender)
