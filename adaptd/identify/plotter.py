"""Draws the plot in a forked process, since importing Matplotlib and drawing take longer than most fits."""

import io
import multiprocessing
import signal
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import BinaryIO

from adaptd.identify.comparison import Comparison


class Plotter:
    """A context manager, for one plot: call `draw`, go on working, and then call `write`."""

    def __enter__(self) -> "Plotter":
        self._pipe, theirs = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("fork").Process(target=self._serve, args=(theirs,))
        self._process.start()
        theirs.close()
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def draw(self, comparison: Comparison, title: str) -> None:
        with suppress(ConnectionError):  # the process has failed already, and `write` will say why
            self._pipe.send((comparison, title))

    def write(self, file: BinaryIO) -> None:
        """Waits for the PNG image, or raises what drawing it raised."""
        if isinstance(image := self._pipe.recv(), Exception):
            raise image
        file.write(image)

    def _serve(self, pipe: Connection) -> None:
        self._pipe.close()  # so that this process ends if its parent is killed
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to report
        with suppress(EOFError, ConnectionError):
            pipe.send(_image(pipe))


def _image(pipe: Connection) -> bytes | Exception:
    try:
        from adaptd.identify.plot import save_plot

        comparison, title = pipe.recv()
        save_plot(comparison, title, image := io.BytesIO())
        return image.getvalue()
    except Exception as error:
        return error
