"""Where a task stands: the frames of the coroutines that it is inside."""

import gc
from types import AsyncGeneratorType, CoroutineType, FrameType, GeneratorType

_RESUMABLE = (CoroutineType, GeneratorType, AsyncGeneratorType)


def frames_of(coroutine: object) -> list[FrameType]:
    """Outermost first. One that is running gives only its own.

    Asking that one what it awaits, as trio's `iter_await_frames` does, can crash Python 3.11.
    """
    if isinstance(coroutine, CoroutineType) and coroutine.cr_running and coroutine.cr_frame is not None:
        return [coroutine.cr_frame]
    frames, awaited = [], coroutine
    while awaited is not None:
        if isinstance(awaited, CoroutineType):
            frame, awaited = awaited.cr_frame, awaited.cr_await
        elif isinstance(awaited, GeneratorType):
            frame, awaited = awaited.gi_frame, awaited.gi_yieldfrom
        elif isinstance(awaited, AsyncGeneratorType):
            frame, awaited = awaited.ag_frame, awaited.ag_await
        else:  # What `async for` and `__await__` give has no attribute for what it wraps.
            frame, awaited = None, next((x for x in gc.get_referents(awaited) if isinstance(x, _RESUMABLE)), None)
        if frame is not None:
            frames.append(frame)
    return frames
