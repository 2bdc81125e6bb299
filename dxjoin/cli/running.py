"""Where a command runs, how it shows progress, and how it stops."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import click

from dxjoin.errors import DxjoinError


class Program(click.Group):
    """Ends without a traceback on a user's error, a signal or a closed pipe."""

    def invoke(self, ctx: click.Context) -> Any:
        # An exception, unlike the default action, lets the engine remove what it has staged.
        previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        hook, sys.unraisablehook = sys.unraisablehook, partial(_resend, sys.unraisablehook)
        try:
            return super().invoke(ctx)
        except DxjoinError as error:
            raise click.ClickException(str(error)) from None
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            sys.exit(128 + signal.SIGINT)
        except BrokenPipeError:
            # Python flushes standard output once more as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(0)
        finally:
            signal.signal(signal.SIGTERM, previous)
            sys.unraisablehook = hook


def _resend(otherwise: Callable[[Any], Any], dropped: Any) -> None:
    """Python drops the exception of a signal that comes during a finalizer or a C callback."""
    number = {KeyboardInterrupt: signal.SIGINT, SystemExit: signal.SIGTERM}.get(dropped.exc_type)
    if number is None:
        otherwise(dropped)
    else:
        threading.Timer(0.01, os.kill, (os.getpid(), number)).start()


@contextmanager
def place(workers: int | None = None, cluster: str | None = None) -> Iterator[None]:
    """Makes the chosen cluster current."""
    if workers and cluster:
        raise click.UsageError("Give --workers or --cluster, not both.")
    if not gc.isenabled():
        gc.freeze()
        gc.enable()
    with ExitStack() as stack:
        if workers:
            from dxjoin import execution

            stack.enter_context(execution.local_cluster(workers))
        if cluster:
            from dxjoin import execution

            stack.enter_context(execution.connect(cluster))
        yield


@contextmanager
def progress() -> Iterator[None]:
    """A bar for the current stage, on a terminal only. It is gone when the work is done."""
    if not sys.stderr.isatty():
        yield
        return
    from tqdm import tqdm

    from dxjoin import execution

    with tqdm(unit="task", leave=False, delay=0.3, dynamic_ncols=True) as bar:

        def report(stage: str, done: int, total: int) -> None:
            bar.set_description_str(stage, refresh=False)
            bar.total = total
            bar.update(done - bar.n)

        with execution.progress(report):
            yield
