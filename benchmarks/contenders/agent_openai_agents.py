"""The OpenAI Agents SDK on chat completions, with tracing off."""

import common  # isort: skip

from collections.abc import AsyncIterator

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool
from openai import AsyncOpenAI


async def contender(setup: common.Setup) -> AsyncIterator[common.Run]:
    async with AsyncOpenAI(base_url=setup.base_url, api_key=common.API_KEY) as client:
        agent = Agent(
            name="bench",
            instructions=common.INSTRUCTIONS,
            model=OpenAIChatCompletionsModel(setup.model, client),
            tools=[function_tool(tool) for tool in common.TOOLS],
        )

        async def run() -> str:
            if setup.variant == "stream":
                streamed = Runner.run_streamed(agent, common.PROMPT, max_turns=1000)
                async for _ in streamed.stream_events():
                    pass
                return str(streamed.final_output)
            result = await Runner.run(agent, common.PROMPT, max_turns=1000)
            return str(result.final_output)

        yield run


if __name__ == "__main__":
    common.main(contender, ["default", "stream"])
