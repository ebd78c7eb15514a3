"""What the page can ask. Each answer is of a bounded size, however many objects there are."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable
from pathlib import Path

from actorhost.core.checks import check_choice
from actorhost.core.errors import ActorHostError, HostClosedError, InvalidInputError
from actorhost.core.ids import ObjectId
from actorhost.ops.inspector.scan import STATES, RunScan
from actorhost.ops.site import Site
from actorhost.ops.source import find_object
from actorhost.ops.views.common import SHOWN_ROWS, View, who
from actorhost.ops.views.messages import arguments_text
from actorhost.ops.views.objects import list_objects, page_of_objects, resident, show_object
from actorhost.ops.views.runs import show_run
from actorhost.remote.peer import CommandFailedError

MOST_AWAKE = 1_000
VALUE_CHARACTERS = 10_000

_QUIET = ("completed", "registered")


class Query(dict[str, str]):
    def __missing__(self, key: str) -> str:
        return ""


class Api:
    def __init__(self, site: Site, scan: RunScan) -> None:
        self._site = site
        self._source = site.objects
        self._scan = scan
        self.questions: dict[str, Callable[[Query], View]] = {
            "overview": self._overview,
            "objects": self._objects,
            "find": self._find,
            "awake": self._awake,
            "wakes": self._wakes,
            "runs": self._runs,
            "object": self._object,
            "run": self._run,
        }

    def _overview(self, _: Query) -> View:
        host = self._host()
        residents = host.pop("residents")
        self._scan.want(ObjectId(**each["id"]) for each in residents)
        return {
            "title": self._source.title,
            "namespaces": sorted(self._source.namespaces().items()),
            "host": {**host, "awake": len(residents)},
            "scan": self._scan.progress(),
        }

    def _host(self) -> View:
        try:
            return {"state": "running", **self._site.stats(patience=1)}
        except HostClosedError:
            return {"state": "stopped", "residents": []}
        except ActorHostError as error:
            said = "It is busy, or something blocks it." if isinstance(error, CommandFailedError) else str(error)
            return {"state": "silent", "problem": said, "residents": []}

    def _awake(self, _: Query) -> View:
        host = self._host()
        residents = sorted(host.pop("residents"), key=lambda each: (each["why"] == "idle", each["id"]["hex"]))
        shown = [resident(each) for each in residents[:SHOWN_ROWS]]
        return {**host, "awake": len(residents), "objects": shown}

    def _objects(self, query: Query) -> View:
        return page_of_objects(self._source, query["namespace"], query["after"], SHOWN_ROWS)

    def _find(self, query: Query) -> View:
        """The objects of that name or id, in any namespace."""
        found = []
        for namespace in self._source.namespaces():
            for name in (query["name"], query["name"].strip()):
                with contextlib.suppress(InvalidInputError):
                    found.append(who(find_object(self._source, namespace, name)))
                    break
        return {"objects": found}

    def _wakes(self, _: Query) -> View:
        listings = self._source.soonest(MOST_AWAKE + SHOWN_ROWS)
        awake = [each for each in listings if each[1].awake]
        asleep = [each for each in listings if not each[1].awake]
        objects = list_objects(self._source, [*awake, *asleep[:SHOWN_ROWS]])
        # One that cannot be read has no time, and comes first: its wake is the one in danger.
        due = [each for each in objects if each["next_wake"] or each["problem"]]
        due.sort(key=lambda each: each["next_wake"] or "")
        return {"objects": due[:SHOWN_ROWS], "more": max(len(due), len(asleep)) > SHOWN_ROWS}

    def _runs(self, query: Query) -> View:
        return self._scan.newest(check_choice(query["state"], STATES, "the state"))

    def _object(self, query: Query) -> View:
        view = show_object(self._source, self._id(query))
        view["file"] = view["file"] and str(Path(view["file"]).relative_to(self._source.location))
        for part, field in (("keys", "value"), ("schedules", "payload")):
            for row in view[part]:
                row[field] = _written(row[field])
        for message in view["messages"]:
            message |= {"arguments": _cut(arguments_text(message) or ""), "keywords": None}
        return view

    def _run(self, query: Query) -> View:
        """With one page of its steps: of all, or of those that are `troubled`. The last page is the default."""
        view = show_run(self._source, self._id(query), query["run"])
        every = view["steps"]
        troubled = [step for step in every if step["failures"] or step["cut_off"] or step["state"] not in _QUIET]
        steps = troubled if query["only"] == "troubled" else every
        pages = max(1, -(-len(steps) // SHOWN_ROWS))
        asked = query["page"][:9]
        page = min(max(1, int(asked)), pages) if asked.isdecimal() else pages
        return {
            **view,
            **{field: _written(view[field]) for field in ("input", "metadata", "result")},
            "steps": steps[(page - 1) * SHOWN_ROWS : page * SHOWN_ROWS],
            "page": page,
            "pages": pages,
            "counts": {
                "steps": len(every),
                "troubled": len(troubled),
                "failures": sum(step["failures"] for step in every),
                "cut_off": sum(step["cut_off"] for step in every),
            },
        }

    def _id(self, query: Query) -> ObjectId:
        return find_object(self._source, query["namespace"], query["id"])


def _written(value: object) -> str:
    """As text, since JavaScript would round a large integer."""
    return _cut(json.dumps(value, ensure_ascii=False))


def _cut(text: str) -> str:
    return text if len(text) <= VALUE_CHARACTERS else f"{text[:VALUE_CHARACTERS]}... ({len(text):,} characters)"
