"""For `--keep-jobs`: a process that holds a job's pipes, and takes over once the agent has gone.

Without it the supervisor would end the job, and with nobody reading, the job's next output would.
It is run as a file, so it imports nothing of ours.
"""

import os
import selectors
import sys


def main(leave: str, supervisor: int, pipes: list[int], terminals: list[int]) -> None:
    sys.stdin.buffer.read()  # ends with the agent, however that ends
    os.write(supervisor, f"{leave}\n".encode())
    os.close(supervisor)
    selector = selectors.SelectSelector() if sys.platform == "darwin" else selectors.PollSelector()
    for descriptor in (*pipes, *terminals):
        selector.register(descriptor, selectors.EVENT_READ)
    while any(descriptor in selector.get_map() for descriptor in pipes):
        for key, _ in selector.select():
            try:
                has_ended = not os.read(key.fd, 2**16)
            except OSError:  # a terminal that nobody has open
                has_ended = True
            if has_ended:
                selector.unregister(key.fd)


if __name__ == "__main__":
    _supervisor, _stdout, _stderr, *_terminals = map(int, sys.argv[2:])
    main(sys.argv[1], _supervisor, [_stdout, _stderr], _terminals)
