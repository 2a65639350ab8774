"""Process 1 of a set of namespaces. When it ends, the kernel ends everything in them.

It ends with its starter, whose death closes standard input, unless it is first told to stay.
"""

import signal
import sys

if __name__ == "__main__":
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps orphans.
    print("ready", flush=True)
    if sys.stdin.readline():
        while True:
            signal.pause()
