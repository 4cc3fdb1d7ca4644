"""Pictures and sound from files, by the decoders that the `tenslet` command uses."""

import importlib as _importlib
import os as _os
import typing as _typing
import warnings as _warnings
from collections.abc import Iterator as _Iterator

import numpy as _np
from numpy.typing import NDArray as _NDArray

from tenslet import errors as _errors

_Path = str | _os.PathLike[str]


def _library() -> _typing.Any:
    try:
        return _importlib.import_module("tenslet._media")
    except ImportError as error:
        raise _errors.UnsupportedError(
            f"reading pictures and audio needs libtenslet_media.so, which cannot be loaded: {error}"
        ) from None


def read_picture(path: _Path, max_pixels: int | None = None) -> _NDArray[_np.uint8]:
    """[height, width, 3], upright, with whatever is transparent laid over white."""
    library = _library()
    limit = library.max_picture_pixels if max_pixels is None else max_pixels
    picture: _NDArray[_np.uint8] = library.read_picture(path, limit)
    return picture


def open_audio(path: _Path, rate: int = 16_000) -> _Iterator[_NDArray[_np.float32]]:
    """A recording's mixed channels, a piece at a time.

    One that is cut short or damaged is read as far as it can be, and then gives a UserWarning that
    says where.
    """
    reader = _library().open_audio(path, rate)

    def pieces() -> _Iterator[_NDArray[_np.float32]]:
        while len(piece := reader.read()) > 0:
            yield piece
        if reader.warning:
            _warnings.warn(reader.warning, stacklevel=2)

    return pieces()


def read_audio(path: _Path, rate: int = 16_000) -> _NDArray[_np.float32]:
    """All that `open_audio` gives, at once."""
    return _np.concatenate([_np.empty(0, _np.float32), *open_audio(path, rate)])
