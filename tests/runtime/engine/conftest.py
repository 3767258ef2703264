import asyncio

import uvloop


def pytest_asyncio_loop_factories(item):
    """Test timers on uvloop too, since uvicorn prefers it and it schedules them differently."""
    loops = {"asyncio": asyncio.new_event_loop}
    if item.path.name.startswith("test_time"):
        loops["uvloop"] = uvloop.new_event_loop
    return loops
