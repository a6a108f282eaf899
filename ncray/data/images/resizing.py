"""Bringing images to the size at which a trial stores them. Decoding uses this, so it needs no torch."""

from typing import Literal

from PIL import Image, ImageOps

# A dataset's arrays are interpolated in each batch. Its files are resized once by Pillow, as they are
# decoded: either whole, or their middle square.
Resizing = Literal["array", "file", "middle of file"]


def fitted(image: Image.Image, side: int, square: bool) -> Image.Image:
    """Resize a file's image or, with `square`, its middle square."""
    if square:
        image = ImageOps.fit(image, (min(image.size),) * 2, Image.Resampling.NEAREST)
    return image.resize((side, side), Image.Resampling.BILINEAR)
