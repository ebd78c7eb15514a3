"""Objects over HTTP, WebSockets and Server-Sent Events. It needs the extra `web`."""

from actorhost.web.app import App
from actorhost.web.sse import stream_events

__all__ = ["App", "stream_events"]
