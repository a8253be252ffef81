"""Kernel limits, and the programs that apply them: `supervise` for a rehearsal, `keep` and `confine` for the
sandbox.

These modules are imported anew for every confined command, so they keep their imports to a minimum.
"""
