"""Running a command where it can do no harm: in a preview, in the sandbox, or recorded for undo.

A `SandboxSpec` says what a confined command may do beyond changing the workspace. A conversation's confined
commands share one `Sandbox`, with a private /tmp, private caches and a private loopback. `jail` and
`recording` hold the programs that start for each command, and the rest runs in the agent.
"""
