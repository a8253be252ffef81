"""The sandbox: a command may change the workspace, and reach nothing else.

A conversation's confined commands share one `Sandbox`, with a private /tmp, private caches and a private
loopback. The code that runs inside is in `effects.jail`.
"""

from bash_agent.effects.sandbox.guards import Guards
from bash_agent.effects.sandbox.reach import Reach
from bash_agent.effects.sandbox.sandbox import Confined, Sandbox, why_no_sandbox

__all__ = ["Confined", "Guards", "Reach", "Sandbox", "why_no_sandbox"]
