"""Objects over HTTP, WebSockets and Server-Sent Events. It needs the extra `web`."""

try:
    from actorhost.web.app import App
    from actorhost.web.sse import stream_events
except ModuleNotFoundError as error:
    error.add_note("actorhost.web needs the extra `web`. Install actorhost again, with [web] after its path.")
    raise

__all__ = ["App", "stream_events"]
