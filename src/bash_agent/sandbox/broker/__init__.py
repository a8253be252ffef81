"""What a confined command gets from outside its sandbox: connections, names, and help with signing in.

All of it runs in the agent's process. A command's monitor holds the call that wants something, and asks here.
"""
