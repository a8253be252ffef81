"""The gate on another machine.

`bash-agent gate` (`far_end`) runs an ordinary gate there, and `gate.RemoteGate` stands in for it here.
`protocol` lists all that they say, `link` and `line` are the two ends of the connection, and `vetting` is
what this side makes of what it hears. `opening` picks the gate for a shell.
"""
