"""Where a task stands: the frames of the coroutines that it is inside."""

import gc
from types import AsyncGeneratorType, CoroutineType, FrameType, GeneratorType

_ATTRIBUTES: dict[type, tuple[str, str]] = {
    CoroutineType: ("cr_frame", "cr_await"),
    GeneratorType: ("gi_frame", "gi_yieldfrom"),
    AsyncGeneratorType: ("ag_frame", "ag_await"),
}
"""For each kind of thing that can be resumed, the names of its frame and of what it awaits."""


def await_chain(coroutine: object) -> list[object]:
    """A coroutine, what it awaits, and so on. One that is running gives only itself.

    Asking that one what it awaits, as trio's `iter_await_frames` does, can crash Python 3.11.
    """
    if isinstance(coroutine, CoroutineType) and coroutine.cr_running:
        return [coroutine]
    chain, awaited = [], coroutine
    while awaited is not None:
        chain.append(awaited)
        if (names := _ATTRIBUTES.get(type(awaited))) is not None:
            awaited = getattr(awaited, names[1])
        else:  # What `async for` and `__await__` give has no attribute for what it wraps.
            awaited = next((each for each in gc.get_referents(awaited) if type(each) in _ATTRIBUTES), None)
    return chain


def frames_of(coroutine: object) -> list[FrameType]:
    """Those of its `await_chain`."""
    frames = [getattr(each, names[0]) for each in await_chain(coroutine) if (names := _ATTRIBUTES.get(type(each)))]
    return [frame for frame in frames if frame is not None]
