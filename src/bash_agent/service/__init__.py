"""The task service: requests that outlive a terminal. Only its own commands import it.

A task is a row, and is worked on in *legs*: from its start to a question, from an answer to the next
question or the end, and an undo. Each leg is one DBOS workflow, so a waiting task is only that row, its
transcript and its stored proposal. A reply is a further task of the same *thread*.
"""
