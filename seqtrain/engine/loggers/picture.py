"""Draw a matrix of weights with its labels."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from seqtrain.data.ragged import Array
from seqtrain.progress import printable
from seqtrain.tasks.task import Heatmap

_CELL = 16
_MARGIN = 96
_MOST_CELLS = 80
_INK = np.array([16, 52, 120])


def draw(heatmap: Heatmap) -> Array:
    """`[height, width, 3]`. Long axes are squeezed, and lose their labels."""
    rows, columns = heatmap.weights.shape
    shades = (heatmap.weights / max(1e-9, heatmap.weights.max()))[:, :, None]
    cells = Image.fromarray((255 - np.nan_to_num(shades) * (255 - _INK)).astype(np.uint8))
    width, height = (_CELL * min(size, _MOST_CELLS) for size in (columns, rows))
    picture = Image.new("RGB", (_MARGIN + width, _MARGIN + height), "white")
    picture.paste(cells.resize((width, height), Image.Resampling.BOX), (_MARGIN, _MARGIN))
    if len(heatmap.rows) == rows <= _MOST_CELLS:
        picture.paste(_labels(heatmap.rows), (0, _MARGIN))
    if len(heatmap.columns) == columns <= _MOST_CELLS:
        strip = _labels(heatmap.columns[::-1])  # turning it reverses them
        picture.paste(strip.transpose(Image.Transpose.ROTATE_270), (_MARGIN, 0))
    return np.asarray(picture)


def _labels(labels: list[str]) -> Image.Image:
    """A strip of labels, each of which ends beside its row."""
    strip = Image.new("RGB", (_MARGIN, _CELL * len(labels)), "white")
    try:
        font: ImageFont.FreeTypeFont | ImageFont.ImageFont = ImageFont.truetype(
            "DejaVuSans.ttf", 12
        )
    except OSError:
        font = ImageFont.load_default(12)  # it has only Latin letters
    pen = ImageDraw.Draw(strip)
    for number, label in enumerate(labels):
        place = _MARGIN - 4, _CELL * (number + 0.5)
        pen.text(place, printable(label).strip()[:14], "black", font, anchor="rm")
    return strip
