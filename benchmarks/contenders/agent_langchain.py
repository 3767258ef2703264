"""LangChain's ``create_agent``, bare or on LangGraph's SQLite checkpointer."""

import common  # isort: skip

import uuid
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI


async def contender(setup: common.Setup) -> AsyncIterator[common.Run]:
    async with AsyncExitStack() as stack:
        saver = None
        if setup.variant == "sqlite":
            from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

            opening = AsyncSqliteSaver.from_conn_string(str(setup.database))
            saver = await stack.enter_async_context(opening)
        model = ChatOpenAI(model=setup.model, base_url=setup.base_url, api_key=common.API_KEY)
        agent = create_agent(
            model, common.TOOLS, system_prompt=common.INSTRUCTIONS, checkpointer=saver
        )

        async def run() -> str:
            state = await agent.ainvoke(
                {"messages": [{"role": "user", "content": common.PROMPT}]},
                {"configurable": {"thread_id": uuid.uuid4().hex}},
            )
            return str(state["messages"][-1].content)

        yield run


if __name__ == "__main__":
    common.main(contender, ["default", "sqlite"])
