"""Make an image small enough, and of a kind, that every provider takes."""

import base64
import io
import re

from ..agent.records import Image
from ..agent.tool import ToolError

MAX_BYTES = 50 * 2**20
MAX_PIXELS = 80_000_000
SIDE = 2000
_ENCODED = 3_300_000  # under 4.5 MB as base64

_SIGNATURE = re.compile(rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF.{4}WEBP|BM.{4}\0{4}", re.S)


def is_image(start: bytes) -> bool:
    return bool(_SIGNATURE.match(start))


def fit(data: bytes) -> tuple[Image, str]:
    """The image, and a line about it. Decoding it here keeps broken ones out of the history."""
    from PIL import Image as Pillow
    from PIL import ImageOps

    try:
        source = Pillow.open(io.BytesIO(data), formats=("PNG", "JPEG", "GIF", "WEBP", "BMP"))
        width, height = source.size
        if width * height > MAX_PIXELS:
            raise ValueError(f"it has over {MAX_PIXELS:,} pixels")
        lossless = source.format not in ("JPEG", "MPO")
        source.thumbnail((SIDE, SIDE))
        picture = ImageOps.exif_transpose(source).convert("RGBA")
    except (OSError, ValueError, SyntaxError, Pillow.DecompressionBombError) as error:
        raise ToolError(f"Cannot open this image: {error}. Convert it with bash.") from None

    encoded = io.BytesIO()
    if lossless:
        picture.save(encoded, "PNG", compress_level=3)
    if not lossless or encoded.tell() > _ENCODED:
        lossless, flat = False, Pillow.new("RGB", picture.size, "white")
        flat.paste(picture, mask=picture)
        for quality in (80, 40):  # at 40, even noise of this size fits
            flat.save(encoded := io.BytesIO(), "JPEG", quality=quality)
            if encoded.tell() <= _ENCODED:
                break
    about = f"Image, {width}x{height}"
    if max(width, height) > SIDE:
        about += f", shown at {picture.width}x{picture.height}"
    kind = "image/png" if lossless else "image/jpeg"
    return Image(kind, base64.b64encode(encoded.getvalue()).decode()), about
