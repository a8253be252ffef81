"""The one gate that every call passes.

`interface` says what a gate does, `local` follows a call through it, and `decide` says who must approve.
"""
