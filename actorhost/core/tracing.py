"""OpenTelemetry spans, for a program that has set up a tracer provider."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Mapping
from typing import Any

_NO_SPAN = contextlib.nullcontext()


class Tracer:
    def __init__(self) -> None:
        from opentelemetry import context, trace
        from opentelemetry.baggage.propagation import W3CBaggagePropagator
        from opentelemetry.propagators.composite import CompositePropagator
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        self._context, self._trace = context, trace
        # Not the program's own propagator, which may be set to send nothing to other services.
        self._propagator = CompositePropagator([TraceContextTextMapPropagator(), W3CBaggagePropagator()])
        self.tracer = trace.get_tracer("actorhost")
        self.here = context.get_current

    def headers(self) -> dict[str, str]:
        """The current trace context, as text that a message can carry."""
        carrier: dict[str, str] = {}
        self._propagator.inject(carrier)
        return carrier

    def parent_from(self, headers: Mapping[str, str] | None) -> object:
        return self._propagator.extract(headers or {})

    @contextlib.contextmanager
    def span_under(self, parent: Any, name: str, attributes: Mapping[str, str | int]) -> Iterator[None]:
        """Make all of `parent` current. A span that is only given it would leave its baggage behind."""
        token = self._context.attach(parent)
        try:
            with self.tracer.start_as_current_span(name, attributes=attributes):
                yield
        finally:
            self._context.detach(token)

    def join_trace(self, headers: Mapping[str, str] | None) -> None:
        """Go on with the trace of `headers` from here on, in this context."""
        self._context.attach(self._propagator.extract(headers or {}))

    def leave_trace(self) -> None:
        """Have no current span from here on, in this context."""
        self._context.attach(self._trace.set_span_in_context(self._trace.INVALID_SPAN))

    def note_error(self, error: Exception | None) -> None:
        """Mark the current span as failed by an error that is not raised through it."""
        if error is not None:
            current = self._trace.get_current_span()
            current.record_exception(error)
            current.set_status(self._trace.StatusCode.ERROR, type(error).__name__)


def find_tracer() -> Tracer | None:
    """None unless a provider is set. Setting one imports the API, so otherwise it is not even imported."""
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None or isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        return None
    return Tracer()


def span(
    tracer: Tracer | None, name: str, attributes: Mapping[str, str | int], parent: Any = None
) -> contextlib.AbstractContextManager[object]:
    if tracer is None:
        return _NO_SPAN
    named = {f"actorhost.{key}": value for key, value in attributes.items()}
    if parent is not None:
        return tracer.span_under(parent, name, named)
    return tracer.tracer.start_as_current_span(name, attributes=named)
