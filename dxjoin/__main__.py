"""The `dxjoin` program."""

import atexit
import gc
import os
import signal
import threading

from dxjoin.cli import main

_EXIT_SECONDS = 5


def run() -> None:
    # Looking for cycles, as the libraries load and at exit, would be a fifth of a small run.
    gc.set_threshold(100_000)
    gc.disable()  # Until `place`, when they have loaded.
    atexit.register(gc.freeze)
    try:
        main(prog_name="dxjoin")
    except SystemExit as stop:
        # A signal that comes as a pool starts a thread leaves one that Python waits for forever.
        if stop.code in (128 + signal.SIGINT, 128 + signal.SIGTERM):
            last_resort = threading.Timer(_EXIT_SECONDS, os._exit, (stop.code,))
            last_resort.daemon = True
            last_resort.start()
        raise


if __name__ == "__main__":
    run()
