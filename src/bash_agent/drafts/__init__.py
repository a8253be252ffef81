"""Drafts: commands' changes that lie in overlays, and wait to be applied or discarded.

`store` is the way in. A draft is a `folder`, whose `layers` tell its changes. `applying` makes those an
undone step, and has undo redo it. `gate/drafting.py` runs commands in a draft that is `mounted`.
"""
