"""The `actorhost` command."""

import click

from actorhost.cli import bulk, control, copying, read_commands
from actorhost.cli.call import call
from actorhost.cli.inspect import inspect
from actorhost.cli.passwords import DiscreetGroup
from actorhost.cli.serve import serve


@click.group(cls=DiscreetGroup)
@click.version_option(package_name="actorhost")
def main() -> None:
    """Durable Objects for ordinary Python."""


for command in (serve, call, inspect, *read_commands.COMMANDS, *control.COMMANDS, *bulk.COMMANDS, *copying.COMMANDS):
    main.add_command(command)
