"""A real server on a free port of this machine."""

import asyncio
import contextlib
import socket

import uvicorn


async def until(condition, seconds=30):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.005)


@contextlib.asynccontextmanager
async def listening(app):
    """Serve an app with uvicorn, and give its address."""
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None, ws_per_message_deflate=False))
    with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        try:
            await until(lambda: server.started)
            yield f"ws://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await serving
