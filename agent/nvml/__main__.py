"""The child process: answers each byte on standard input with one length-prefixed pickle.

The pickle is a ``Sample``, or NVML's error as a code and a text, after which the child exits.
Its argument is the node's /proc. Given its cgroup root as well, it reads memory limits too.
"""

import ctypes
import os
import pickle
import signal
import sys
from contextlib import suppress
from pathlib import Path

import pynvml

from agent.nvml import library
from agent.nvml.driver import Driver

_PR_SET_PDEATHSIG = 1


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    if sys.platform == "linux":  # a child stuck in a call would never notice its parent's death
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever the library prints must stay out of the replies

    def reply(message: object) -> None:
        data = pickle.dumps(message)
        replies.write(len(data).to_bytes(4) + data)
        replies.flush()

    try:
        library.load(Path(sys.argv[1], "1/root"))
        driver = Driver(*map(Path, sys.argv[1:3]))
        while os.read(0, 1):
            reply(driver.sample())
        with suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        reply((error.value, str(error)))


if __name__ == "__main__":
    try:
        main()
    except BrokenPipeError:
        pass
    except Exception:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    os._exit(0)  # an ordinary exit would wait for hung threads
