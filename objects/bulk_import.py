"""Imports a price list, several pages at a time, and reports each row to a stream."""

import re
from collections.abc import AsyncIterator, Iterator
from typing import Protocol

import attrs
import trio

from actorhost import Agent, FailedRun, Schedule, SettledRun, Step, task

RUN = "import"
REPORT = "report"


@attrs.frozen
class PriceList:
    name: str
    page_size: int = 500
    pages_at_once: int = 4


@attrs.frozen
class Row:
    number: int
    sku: str
    cents: int | None
    """None if the row has no price that can be read."""


class Supplier(Protocol):
    """A price list does not change once it has a name."""

    async def count(self, name: str) -> int: ...

    async def fetch(self, name: str, start: int, stop: int) -> list[str]:
        """The lines from `start` up to `stop`, each like "sku-1,250"."""


class BulkImport(Agent[Supplier]):
    """One object for each import. Every call is safe to repeat.

    Pages arrive in any order, but rows are reported in the order of the list. So the stream's cursor is the number of
    the next row to report, and is all that the import, or a reader, needs in order to resume.
    """

    async def on_start(self) -> None:
        self.ctx.storage.sql.exec("CREATE TABLE IF NOT EXISTS prices (number INTEGER PRIMARY KEY, sku TEXT, cents INT)")

    async def start(self, source: PriceList) -> None:
        """Begin the import, unless this object has begun one."""
        if min(source.page_size, source.pages_at_once) < 1:
            raise ValueError(f"page_size and pages_at_once must be at least 1: {source}")
        if self.tasks.run(self._import, source, run_id=RUN).accepted:
            self.streams.open(REPORT)

    async def follow(self, start: int = 0) -> AsyncIterator[Row]:
        """Each row from number `start` on, until the import ends. After a reset, pass how many you have had."""
        async for report in self.streams.read(REPORT, start, type=Row):
            yield report.chunk

    async def finished(self) -> SettledRun[int]:
        """Wait for the import to end. Its result is the number of rows."""
        return await self.tasks.wait(RUN)

    async def prices(self) -> list[tuple[str, int]]:
        rows = self.ctx.storage.sql.exec("SELECT sku, cents FROM prices WHERE cents IS NOT NULL ORDER BY number")
        return [(row["sku"], row["cents"]) for row in rows]

    async def on_error(self, error: Exception, source: FailedRun | Schedule) -> None:
        """End the report, or its readers would wait for ever."""
        for stream in self.streams.list(state="streaming"):
            self.streams.open(stream.stream_id).error(error)

    @task("import@v1")
    async def _import(self, source: PriceList, step: Step) -> int:
        total = await step.do("count", self.env.count, source.name)

        async def work_through(starts: Iterator[int]) -> None:
            for start in starts:
                stop = min(start + source.page_size, total)
                await step.do(f"page:{start}", self._import_page, source.name, start, stop)

        # Workers share the pages. Unlike a task for each page behind a limiter, they let the run park for a retry.
        starts = iter(range(0, total, source.page_size))
        async with trio.open_nursery() as nursery:
            for _ in range(source.pages_at_once):
                nursery.start_soon(work_through, starts)
        await step.transaction("close", lambda: self.streams.open(REPORT).close())
        return total

    async def _import_page(self, name: str, start: int, stop: int) -> None:
        lines = await self.env.fetch(name, start, stop)
        if len(lines) != stop - start:
            raise ValueError(f"asked for {stop - start} lines from line {start}, and got {len(lines)}")
        for number, line in enumerate(lines, start):
            sku, _, price = line.partition(",")
            cents = int(price) if re.fullmatch(r"[0-9]{1,15}", price.strip()) else None
            # A step runs at least once, so the rows may be there already.
            self.ctx.storage.sql.exec("INSERT OR IGNORE INTO prices VALUES (?, ?, ?)", number, sku, cents)
        self._report()

    def _report(self) -> None:
        """Go on from the cursor, as far as the first page that has yet to arrive."""
        report = self.streams.open(REPORT)
        while row := next(self.ctx.storage.sql.exec("SELECT * FROM prices WHERE number = ?", report.cursor), None):
            report.append(Row(**row))
