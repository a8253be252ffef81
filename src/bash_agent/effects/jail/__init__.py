"""Kernel limits, and the two programs that apply them inside bubblewrap.

Landlock forbids mounting, so it can only be applied once bubblewrap has built the file system. These
modules are therefore imported anew for every confined command, and keep their imports to a minimum.
"""
