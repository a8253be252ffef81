"""Kernel limits, and the programs that apply them.

`supervise` runs a rehearsal under a `PreviewMonitor`. `holder` keeps a conversation's namespaces alive, and
`confine` starts each command in them under a `SandboxMonitor`.

These programs start anew for every command, so they avoid modules that are slow to import, such as `typing`,
`dataclasses`, `contextlib` and `core`.
"""
