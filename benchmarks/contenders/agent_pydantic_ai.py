"""Pydantic AI's ``Agent`` on chat completions."""

import common  # isort: skip

from collections.abc import AsyncIterator

from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


async def listen(context: object, events: AsyncIterator[object]) -> None:
    async for _ in events:
        pass


async def contender(setup: common.Setup) -> AsyncIterator[common.Run]:
    provider = OpenAIProvider(base_url=setup.base_url, api_key=common.API_KEY)
    model = OpenAIChatModel(setup.model, provider=provider)
    agent = Agent(model, instructions=common.INSTRUCTIONS, tools=common.TOOLS)

    async def run() -> str:
        result = await agent.run(
            common.PROMPT,
            usage_limits=UsageLimits(request_limit=1000),
            event_stream_handler=listen if setup.variant == "stream" else None,
        )
        return result.output

    yield run


if __name__ == "__main__":
    common.main(contender, ["default", "stream"])
