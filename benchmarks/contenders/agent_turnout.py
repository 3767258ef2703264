"""Turnout's `Agent`, with the journal and every default guard on."""

import common  # isort: skip

import sqlite3
from collections.abc import AsyncIterator

from turnout import Agent, Limits, Model, tool


async def contender(setup: common.Setup) -> AsyncIterator[common.Run]:
    provider = setup.variant if setup.variant in PROVIDERS else "chat"
    url = setup.base_url.removesuffix("/v1") if provider == "anthropic" else setup.base_url
    model = Model(f"{provider}:{setup.model}", base_url=url, api_key=common.API_KEY)
    agent = Agent(
        common.INSTRUCTIONS, tools=map(tool.read, common.TOOLS), limits=Limits(turns=1000)
    )
    listen = (lambda event: None) if setup.variant == "stream" else None

    async def run() -> str:
        result = await agent.run(common.PROMPT, model=model, journal=setup.database, listen=listen)
        return str(result.output or result.reason)

    yield run
    # The peers close their database here, which also folds its log into the file.
    sqlite3.connect(setup.database).execute("PRAGMA wal_checkpoint(TRUNCATE)")


PROVIDERS = ["anthropic", "openai", "openrouter", "gemini", "ollama"]

if __name__ == "__main__":
    common.main(contender, ["default", "stream", *PROVIDERS])
