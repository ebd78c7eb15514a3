"""The inspector's HTTP, and what keeps other sites' pages and other users out of it."""

from __future__ import annotations

import json
import re
import secrets
import socketserver
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import resources
from typing import Any
from urllib.parse import parse_qsl

from actorhost.core.errors import ActorHostError, InvalidInputError
from actorhost.core.events import logger
from actorhost.ops.inspector.api import Api, Query
from actorhost.ops.inspector.scan import RunScan
from actorhost.ops.site import Site

ADDRESS = "127.0.0.1"

_FILES = {
    "/": ("index.html", "text/html"),
    "/inspector.js": ("inspector.js", "text/javascript"),
    "/inspector.css": ("inspector.css", "text/css"),
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
# With any port, since a tunnel may change it.
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)


class Inspector(ThreadingHTTPServer):
    """It listens once made, answers in `serve_forever()`, and is closed at the end of a `with` block."""

    request_queue_size = 64

    def __init__(self, site: Site, port: int = 0) -> None:
        self._scan = RunScan(site.objects)
        self.api = Api(site, self._scan)
        super().__init__((ADDRESS, port), _Handler)
        self.token = secrets.token_urlsafe(24)
        """Every user of the machine can connect to loopback, so only one who has this is answered."""
        self.url = f"http://{ADDRESS}:{self.server_address[1]}/?token={self.token}"
        self._scan.start()

    def server_bind(self) -> None:
        socketserver.TCPServer.server_bind(self)  # HTTPServer would also ask DNS for the address's name.

    def server_close(self) -> None:
        self._scan.stop()
        super().server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):
            logger.exception("the inspector failed to answer")


class _Handler(BaseHTTPRequestHandler):
    server: Inspector
    timeout = 30

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        host = ", ".join(self.headers.get_all("Host", []))
        if not _LOOPBACK.fullmatch(host):
            # A page can point its own name at this address, and would then pass for the same origin.
            self._refuse(HTTPStatus.FORBIDDEN, f"the inspector answers only as localhost or {ADDRESS}")
        elif (path == "/" or path not in _FILES) and not self._has_token(query):
            self._refuse(
                HTTPStatus.FORBIDDEN, "open the whole address that `actorhost inspect` printed, with its token"
            )
        elif path in _FILES:
            name, kind = _FILES[path]
            self._send(HTTPStatus.OK, kind, resources.files(__package__).joinpath(name).read_bytes())
        elif self._is_from_elsewhere(host):
            self._refuse(HTTPStatus.FORBIDDEN, "the inspector answers only its own page")
        elif not path.startswith("/api/") or (question := self.server.api.questions.get(path[5:])) is None:
            self._refuse(HTTPStatus.NOT_FOUND, "there is no such page")
        else:
            try:
                answer = json.dumps(question(Query(parse_qsl(query))))
            except InvalidInputError as error:
                self._refuse(HTTPStatus.NOT_FOUND, str(error))
            except Exception as error:
                if not isinstance(error, ActorHostError | OSError):
                    logger.exception("the inspector failed to answer")
                self._refuse(HTTPStatus.INTERNAL_SERVER_ERROR, str(error))
            else:
                self._send(HTTPStatus.OK, "application/json", answer.encode())

    def _only_get(self) -> None:
        self._refuse(HTTPStatus.METHOD_NOT_ALLOWED, "the inspector only reads", Allow="GET")

    do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = _only_get

    def _has_token(self, query: str) -> bool:
        """It is never in a cookie, which the browser would send to every other port too."""
        return secrets.compare_digest(dict(parse_qsl(query)).get("token", "").encode(), self.server.token.encode())

    def _is_from_elsewhere(self, host: str) -> bool:
        site, origin = self.headers.get("Sec-Fetch-Site", "none"), self.headers.get("Origin")
        return site not in ("same-origin", "none") or origin not in (None, f"http://{host}")

    def _refuse(self, status: HTTPStatus, why: str, **headers: str) -> None:
        self._send(status, "application/json", json.dumps({"error": why}).encode(), **headers)

    def _send(self, status: HTTPStatus, kind: str, body: bytes, **headers: str) -> None:
        self.send_response(status)
        for name, value in {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def end_headers(self) -> None:
        """Here, so that the base class's own error pages have them too."""
        for name, value in _HEADERS.items():
            self.send_header(name, value)
        super().end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        pass
