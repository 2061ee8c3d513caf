"""The `netsharp` command for the studio, which holds its standard input open: it stops when that closes.

So Stop needs no signal, which Windows lacks, and a run ends with the studio even if the studio is killed.
"""

import os
import threading

from netsharp.cli import main, terminal
from netsharp.cli.signals import stop_main_thread
from netsharp.data import photo_tables
from netsharp.views.controls import as_control


def _stop_at_end_of(tether: int) -> None:
    os.read(tether, 1)
    stop_main_thread()  # a network saves its checkpoint


if __name__ == "__main__":
    tether = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # nothing else may wait on it
    threading.Thread(target=_stop_at_end_of, args=[tether], daemon=True).start()
    terminal.wording = as_control
    photo_tables.follows_paths = False
    main()
