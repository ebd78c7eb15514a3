"""A stand-in for OpenAI's chat completions on 127.0.0.1, so that an agent can run with no key and no network."""

import contextlib
import http.server
import json
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any

import attrs


@attrs.frozen
class Answer:
    text: str = ""
    calls: tuple[tuple[str, dict[str, Any]], ...] = ()
    """The name and the arguments of each tool to call."""
    status: int = 200
    headers: dict[str, str] = attrs.Factory(dict)


@contextlib.contextmanager
def serve(answer: Callable[[list[dict[str, Any]]], Answer]) -> Iterator[str]:
    """Give the base URL of a server whose model is `answer`, a function of a request's messages."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            given = answer(request["messages"])
            content_type, pieces = _encode(given, request)
            with contextlib.suppress(ConnectionError):  # The client may have been killed.
                self.send_response(given.status)
                for name, value in {"Content-Type": content_type, **given.headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                for piece in pieces:
                    self.wfile.write(piece.encode())

        def log_message(self, format: str, *args: Any) -> None:
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


def _encode(answer: Answer, request: dict[str, Any]) -> tuple[str, list[str]]:
    """The content type of the response, and its body in pieces."""
    if answer.status != 200:
        return "application/json", [json.dumps({"error": {"message": answer.text}})]
    tokens = re.findall(r"\s*\S+", answer.text)
    calls = [
        {"index": at, "id": f"call_{at}", "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
        for at, (name, args) in enumerate(answer.calls)
    ]
    sent, received = len(request["messages"]), len(tokens) + len(calls)
    usage = {"prompt_tokens": sent, "completion_tokens": received, "total_tokens": sent + received}
    head = {"id": "mock", "created": 1_800_000_000, "model": request["model"]}
    end = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    if not request.get("stream"):
        message = {"role": "assistant", "content": answer.text or None, "tool_calls": calls or None}
        whole = {**head, "object": "chat.completion", "choices": [{**end, "message": message}], "usage": usage}
        return "application/json", [json.dumps(whole)]
    deltas: list[object] = [*({"content": token} for token in tokens), *({"tool_calls": [call]} for call in calls)]
    chunks: list[dict[str, object]] = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks.append({"choices": [{**end, "delta": {}}], "usage": usage})
    events = [json.dumps({**head, "object": "chat.completion.chunk", **chunk}) for chunk in chunks]
    return "text/event-stream", [f"data: {event}\n\n" for event in (*events, "[DONE]")]
