"""asyncio code on the thread of trio's objects."""
