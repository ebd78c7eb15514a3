"""Follow an import of 2,000 rows from outside, and kill it twice on the way."""

import tempfile

import trio

from actorhost import ObjectResetError, open_host
from objects.bulk_import import BulkImport, PriceList, Row
from objects.fakes import FakeSupplier

ROWS = 2_000
KILL_AFTER = (600, 1_300)


async def main(directory: str) -> None:
    lines = [f"sku-{number},{100 + number}" for number in range(ROWS)]
    lines[777] = "sku-777,ask us"
    supplier = FakeSupplier(lines, latency=0.15)
    async with open_host(directory, [BulkImport], env=supplier) as host:
        job = host.get(BulkImport, "import-1")
        await job.start(PriceList("spring.csv", page_size=100, pages_at_once=4))
        print(f"importing {ROWS:,} rows, four pages of 100 at a time")

        seen: list[Row] = []
        while True:
            try:
                async for row in job.follow(len(seen)):
                    seen.append(row)
                    if row.cents is None:
                        print(f"  row {row.number} has no price, and is left out")
                    if len(seen) % 500 == 0:
                        print(f"  {len(seen):,} rows reported")
                    if len(seen) in KILL_AFTER:
                        await host.kill(job)
                break
            except ObjectResetError:
                print(f"  killed: the import resumes by itself, and the reader asks again from row {len(seen):,}")

        once = [row.number for row in seen] == list(range(ROWS))
        print(f"the import has {(await job.finished()).state}, with {len(await job.prices()):,} prices")
        print(f"each row was reported once, and in order: {'yes' if once else 'NO'}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        trio.run(main, directory)
