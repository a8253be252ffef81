"""The words for changes, caveats and undo, for the terminal, the model, editors and the task page.

It makes sentences and `Row`s of the types in `core`, and touches nothing. A front end only styles them,
and makes them harmless for its medium: names here are as they are on the disk.
"""
