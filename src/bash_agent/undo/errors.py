"""Failures of an undo store."""

import errno
import sqlite3

from bash_agent.errors import AgentError


class UndoError(AgentError):
    """The store cannot be read or written."""


class UndoDiskFull(UndoError):
    pass


def is_disk_full(error: BaseException) -> bool:
    if isinstance(error, sqlite3.Error):
        return getattr(error, "sqlite_errorcode", 0) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
