"""`python -m actorhost.cli`."""

from actorhost.cli import main

main()
