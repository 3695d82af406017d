"""An aiohttp server, one of whose handlers makes a call that blocks the event loop."""

import urllib.request
from typing import Any

from aiohttp import web  # type: ignore


def look_up_rate() -> bytes:
    with urllib.request.urlopen("http://127.0.0.1:8081/") as reply:
        return bytes(reply.read())


async def quote(_request: Any) -> Any:
    return web.Response(body=look_up_rate())


app = web.Application()
app.add_routes([web.get("/", quote)])
web.run_app(app, host="127.0.0.1", port=8080)
