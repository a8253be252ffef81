"""Between an event loop and our blocking code, so that cancelling a task ends the work it waits for."""

import asyncio
import concurrent.futures
import contextvars
from collections.abc import Awaitable, Callable
from typing import TypeVar

from bash_agent.cancel import POLL_SECONDS, Cancel
from bash_agent.errors import Interrupted

_Value = TypeVar("_Value")
_WIND_DOWN_SECONDS = 3


async def in_thread(work: Callable[[], _Value], cancel: Cancel, recover: Callable[[], None]) -> _Value:
    """`recover` is called once cancelled work has ended."""
    # A thread of its own: a question may wait for hours, and would starve the loop's shared pool.
    pool = concurrent.futures.ThreadPoolExecutor(1)
    running = pool.submit(contextvars.copy_context().run, work)
    pool.shutdown(wait=False)
    awaited = asyncio.wrap_future(running)
    try:
        await asyncio.wait([awaited])
    except asyncio.CancelledError:
        cancel.request()
        running.add_done_callback(lambda _: (recover(), cancel.reset()))  # type: ignore[func-returns-value]
        awaited.add_done_callback(asyncio.Future.exception)  # or asyncio logs that nobody looked at it
        await asyncio.wait([awaited], timeout=_WIND_DOWN_SECONDS)
        raise
    return awaited.result()


def on_loop(awaitable: Awaitable[_Value], loop: asyncio.AbstractEventLoop, cancel: Cancel) -> _Value:
    """Await it from within `in_thread`."""

    async def wait() -> _Value:
        return await awaitable

    running = asyncio.run_coroutine_threadsafe(wait(), loop)
    while not concurrent.futures.wait([running], POLL_SECONDS).done:
        if cancel.requested:
            running.cancel()
            raise Interrupted
    return running.result()
