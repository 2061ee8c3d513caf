"""Makes `netsharp train` one of several ranks, if a launcher such as torchrun started it so."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

from netsharp.backends.devices import require_torch
from netsharp.data.spool import spooling
from netsharp.errors import NetsharpError
from netsharp.options import Settings
from netsharp.ranks import is_one_of_several


@contextmanager
def launched(settings: Settings) -> Iterator[Settings]:
    """Join the other ranks, if there are any, and give this one's settings.

    Only the first rank prints, unless another has an error that the first doesn't have.
    """
    if not is_one_of_several():
        yield settings
        return
    require_torch("training with several ranks")
    from netsharp.backends.pytorch.cluster import Cluster

    cluster = Cluster(settings.device)
    try:
        cluster.join()
        with spooling(), ExitStack() as silence:
            if not cluster.is_first:
                nowhere = silence.enter_context(Path(os.devnull).open("w", errors="ignore"))
                silence.enter_context(redirect_stdout(nowhere))
                silence.enter_context(redirect_stderr(nowhere))
            yield cluster.own(settings)
    except NetsharpError as error:
        # torchrun stops all ranks once one has ended, which may be before this one has said why.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if not cluster.is_news(error):
            sys.exit(1)
        if not cluster.is_first:
            error.add_note(f"that happened on rank {cluster.rank}")
        raise
    cluster.leave()
