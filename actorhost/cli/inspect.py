"""`actorhost inspect`."""

from __future__ import annotations

import contextlib

import click

from actorhost.core.errors import ActorHostError
from actorhost.core.text import printable
from actorhost.ops.directory import Directory


@click.command()
@click.argument("directory")
@click.option("--port", default=0, type=click.IntRange(0, 65535), help="By default, a free one.")
def inspect(directory: str, port: int) -> None:
    """Serve a live, read-only page on loopback: objects, wakes, failed runs and their timelines."""
    from actorhost.ops.inspector import Inspector  # No other command should pay for importing a web server.

    try:
        data = Directory(directory)
    except (ActorHostError, OSError) as error:
        raise click.ClickException(printable(str(error))) from None
    try:
        inspector = Inspector(data, port)
    except OSError as error:
        raise click.ClickException(f"cannot listen on port {port}: {error.strerror or error}") from None
    with contextlib.suppress(KeyboardInterrupt), inspector:
        click.echo(f"Inspecting {printable(str(data.path))} at {inspector.url}")
        inspector.serve_forever()
