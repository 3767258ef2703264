"""Agno's ``Agent`` on chat completions, with no database and telemetry off."""

import common  # isort: skip

from collections.abc import AsyncIterator

from agno.agent import Agent
from agno.models.openai import OpenAIChat


async def contender(setup: common.Setup) -> AsyncIterator[common.Run]:
    model = OpenAIChat(id=setup.model, base_url=setup.base_url, api_key=common.API_KEY)
    agent = Agent(
        model=model, instructions=common.INSTRUCTIONS, tools=common.TOOLS, telemetry=False
    )

    async def run() -> str:
        if setup.variant == "stream":
            events = agent.arun(common.PROMPT, stream=True)
            return "".join([event.content or "" async for event in events])
        return str((await agent.arun(common.PROMPT)).content)

    yield run


if __name__ == "__main__":
    common.main(contender, ["default", "stream"])
