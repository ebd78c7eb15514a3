"""`actorhost call`."""

from __future__ import annotations

import json
import re
import signal

import click

from actorhost.cli.decorators import DASHES_ALLOWED, reporting_errors
from actorhost.core.times import seconds_or_forever
from actorhost.ops import remote
from actorhost.ops.opening import open_site


@click.command(context_settings=DASHES_ALLOWED)
@click.argument("location")
@click.argument("namespace")
@click.argument("name")
@click.argument("method")
@click.argument("arguments", nargs=-1, metavar="[JSON]... [KEYWORD=JSON]...")
@click.option("--wait", metavar="DURATION", help="If no host is running, wait this long for one.")
@click.option("--json", "as_json", is_flag=True, help="Print an error as JSON too, and only ASCII.")
def call(
    location: str, namespace: str, name: str, method: str, arguments: tuple[str, ...], wait: str | None, as_json: bool
) -> None:
    """Call a method of an object, and print its result as JSON.

    Each argument is JSON, which the host converts to the type of its parameter. Text for a `str` needs no quotes. An
    async generator prints a line for each item, until it ends or Ctrl-C.
    """
    args, kwargs = _split(arguments)

    def show(result: object) -> None:
        click.echo(_escaped(json.dumps(result, ensure_ascii=as_json)))

    try:
        with reporting_errors(as_json), open_site(location) as site:
            seconds = None if wait is None else seconds_or_forever(wait, "wait")
            remote.call(site, namespace, name, method, args, kwargs, wait=seconds, on_result=show)
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGINT) from None


def _split(arguments: tuple[str, ...]) -> tuple[list[str], dict[str, str]]:
    """The positional arguments, and those written as `keyword=value`. No JSON looks like one of those."""
    args: list[str] = []
    kwargs: dict[str, str] = {}
    for argument in arguments:
        keyword, equals, value = argument.lstrip("\N{BYTE ORDER MARK}").partition("=")
        if re.fullmatch(r"--[a-zA-Z][\w-]*", keyword):  # It could pass for text, and the method would run.
            raise click.UsageError(
                f"there is no option {keyword}. Write a keyword argument as {keyword[2:].replace('-', '_')}=VALUE, "
                f"""and this text as '"{keyword}"'."""
            )
        if not (equals and keyword.isidentifier()):
            args.append(argument)
        elif keyword in kwargs:
            raise click.UsageError(f"the keyword {keyword} is given twice.")
        else:
            kwargs[keyword] = value
    return args, kwargs


def _escaped(text: str) -> str:
    """The same JSON, with no character that a terminal would act on."""
    return text if text.isprintable() else "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)
