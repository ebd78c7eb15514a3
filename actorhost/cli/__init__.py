"""The `actorhost` command."""

import click

from actorhost.cli.serve import serve


@click.group()
@click.version_option(package_name="actorhost")
def main() -> None:
    """Durable Objects for ordinary Python."""


main.add_command(serve)
