"""The gate on another machine.

`bash-agent gate` (`commands/far_end.py`) runs an ordinary gate there, and `gate.FarGate` stands in for it
here. `protocol` lists all that they say, `link` and `line` are its two ends, and `vetting` is what this side
makes of what it hears.
"""
