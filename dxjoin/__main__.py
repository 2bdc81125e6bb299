"""The `dxjoin` program."""

import atexit
import gc

from dxjoin.cli import main


def run() -> None:
    # Looking for cycles, as the libraries load and at exit, would be a fifth of a small run.
    gc.set_threshold(100_000)
    gc.disable()  # Until `place`, when they have loaded.
    atexit.register(gc.freeze)
    main(prog_name="dxjoin")


if __name__ == "__main__":
    run()
