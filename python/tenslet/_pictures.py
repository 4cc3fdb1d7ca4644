"""The forms in which Python programs hold a picture."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tenslet import media
from tenslet.errors import ArgumentError


def _from_pillow(image: Any) -> NDArray[Any]:
    from PIL import ImageOps

    image = ImageOps.exif_transpose(image)
    # Pillow's own conversion would clip these to white, or round them to black.
    if image.mode.startswith("I;16"):
        return np.asarray(np.asarray(image) >> 8, np.uint8)
    if image.mode in ("I", "F"):
        return np.asarray(media._library().to_8_bits(np.asarray(image, np.float32)))
    is_transparent = image.mode in ("RGBA", "RGBa", "LA", "PA", "P") or "transparency" in image.info
    return np.asarray(image.convert("RGBA" if is_transparent else "RGB"))


def _over_white(rgba: NDArray[np.uint8]) -> NDArray[np.uint8]:
    alpha = rgba[..., 3:].astype(np.uint16)
    return np.asarray((rgba[..., :3] * alpha + 127) // 255 + 255 - alpha, np.uint8)


def rgb_of(picture: Any) -> NDArray[np.uint8]:
    """Contiguous [height, width, 3], upright, with whatever is transparent laid over white."""
    if isinstance(picture, str | os.PathLike):
        return media.read_picture(picture)
    array = _from_pillow(picture) if hasattr(picture, "getexif") else np.asarray(picture)
    layers = array[..., None] if array.ndim == 2 else array
    if array.dtype != np.uint8 or layers.ndim != 3 or layers.shape[2] not in (1, 3, 4):
        raise ArgumentError(
            "expected a picture as uint8 [height, width] or [height, width, 1, 3 or 4], "
            f"but got {array.dtype} {list(array.shape)}"
        )
    if layers.shape[2] == 4:
        layers = _over_white(layers)
    return np.ascontiguousarray(np.broadcast_to(layers, (*layers.shape[:2], 3)))
