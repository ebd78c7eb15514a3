"""`actorhost inspect`."""

from __future__ import annotations

import contextlib

import click

from actorhost.cli.decorators import reporting_errors
from actorhost.core.text import printable
from actorhost.ops.opening import open_site


@click.command()
@click.argument("location")
@click.option("--port", default=0, type=click.IntRange(0, 65535), help="By default, a free one.")
def inspect(location: str, port: int) -> None:
    """Serve a live, read-only page on loopback: objects, wakes, failed runs and their timelines."""
    from actorhost.ops.inspector import Inspector  # No other command should pay for importing a web server.

    with reporting_errors(as_json=False), open_site(location) as site:
        shown = printable(site.objects.location)
        try:
            inspector = Inspector(site, port)
        except OSError as error:
            raise click.ClickException(f"cannot listen on port {port}: {error.strerror or error}") from None
        with contextlib.suppress(KeyboardInterrupt), inspector:
            click.echo(f"Inspecting {shown} at {inspector.url}")
            inspector.serve_forever()
