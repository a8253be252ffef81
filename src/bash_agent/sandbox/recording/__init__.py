"""The undo monitor: a process that saves each file just before a command changes it.

`launch` puts an approved command under it, and the `SandboxMonitor` passes it a confined command's calls.
It writes a `journal`, of which `undo` makes a step. Like `sandbox.jail`, it starts anew for every
command, and so imports little.
"""
