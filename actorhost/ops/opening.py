"""Chooses the kind of `Site` for what an operator has typed."""

from __future__ import annotations

import contextlib

from actorhost.locations import Url, parse_location
from actorhost.ops.local.site import DirectorySite
from actorhost.ops.site import Site


def open_site(text: str) -> contextlib.closing[Site]:
    if not isinstance(location := parse_location(text), Url):
        return contextlib.closing(DirectorySite(location))
    from actorhost.opening import postgres_cluster

    postgres_cluster()  # It says what to install.
    from actorhost.ops.cluster.site import ClusterSite

    return contextlib.closing(ClusterSite(location))
