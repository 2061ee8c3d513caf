"""The `netsharp` command for the studio, which holds its standard input open: it stops when that closes.

So a run ends with the studio, even if the studio is killed.
"""

import os
import signal
import threading
import time

from netsharp.cli import main

_SECONDS_TO_STOP = 10


def _stop_at_end_of(tether: int) -> None:
    os.read(tether, 1)
    os.kill(os.getpid(), signal.SIGTERM)  # a network saves its checkpoint
    time.sleep(_SECONDS_TO_STOP)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_stop_at_end_of, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # nothing else may wait on it
    main()
