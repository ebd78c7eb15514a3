"""`python -m actorhost`."""

from actorhost.cli import main

main()
