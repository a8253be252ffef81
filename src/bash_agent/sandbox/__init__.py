"""The sandbox: a command may change the workspace, and reach nothing else.

A conversation's confined commands share one `Sandbox`, with a private /tmp, private caches and a private
loopback. The code that runs inside is in `sandbox.jail`.
"""
