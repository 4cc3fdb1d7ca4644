"""The forms in which Python programs hold a picture."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tenslet.errors import ArgumentError, FileError, UnsupportedError


def _from_pillow(image: Any) -> NDArray[Any]:
    from PIL import ImageOps

    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):
        # Pillow's own conversion would clip nearly every such pixel to white.
        return (np.asarray(image) >> 8).astype(np.uint8)
    # By way of RGBA, or a palette with transparency draws a warning.
    return np.asarray(image.convert("RGBA" if image.mode == "P" else "RGB"))


def _from_file(path: str | os.PathLike[str]) -> NDArray[Any]:
    try:
        from PIL import Image
    except ImportError:
        raise UnsupportedError("reading a picture's file needs Pillow: install it") from None
    try:
        with Image.open(path) as image:
            return _from_pillow(image)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise FileError(f"{os.fspath(path)}: cannot decode it: {error}") from None


def rgb_of(picture: Any) -> NDArray[np.uint8]:
    """Contiguous [height, width, 3], upright and without alpha."""
    if isinstance(picture, str | os.PathLike):
        array = _from_file(picture)
    elif hasattr(picture, "getexif"):
        array = _from_pillow(picture)
    else:
        array = np.asarray(picture)
    layers = array[..., None] if array.ndim == 2 else array
    if array.dtype != np.uint8 or layers.ndim != 3 or layers.shape[2] not in (1, 3, 4):
        raise ArgumentError(
            "expected a picture as uint8 [height, width] or [height, width, 1, 3 or 4], "
            f"but got {array.dtype} {list(array.shape)}"
        )
    return np.ascontiguousarray(np.broadcast_to(layers[..., :3], (*layers.shape[:2], 3)))
