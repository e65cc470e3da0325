"""Extract square slices from an image on any grid, and assemble them into a montage."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from nibabel import Nifti1Image
from nibabel.affines import from_matvec
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
lazy from scipy import ndimage

from neurodx.derivatives import OVERLAY, UNDERLAY
from neurodx.imaging.volume import Grid

TILE_PIXELS = 256
COLUMNS = 6
SAGITTAL, CORONAL, AXIAL = range(3)
# Rows x columns x RGB.
Tile = NDArray[np.uint8]


@dataclass(frozen=True)
class View:
    """A square slice in RAS millimetres, with the participant's left or posterior on the left."""

    plane: int
    centre_mm: tuple[float, float, float]
    width_mm: float
    midline_mm: float = 0

    @property
    def orientation_labels(self) -> tuple[str, str, str]:
        """For the left edge, the middle and the right edge. The middle names a sagittal's side."""
        if self.plane != SAGITTAL:
            return "L", "", "R"
        offset_mm = self.centre_mm[0] - self.midline_mm
        return "P", "left" if offset_mm < 0 else "right" if offset_mm else "midline", "A"

    @property
    def grid(self) -> Grid:
        """One plane of pixels, in rows from the top."""
        across, up = np.delete(np.eye(3), self.plane, axis=0)
        axes = np.c_[np.eye(3)[self.plane], -up, across] * self.width_mm / (TILE_PIXELS - 1)
        corner = self.centre_mm + (up - across) * self.width_mm / 2
        return Grid((1, TILE_PIXELS, TILE_PIXELS), from_matvec(axes, corner))

    def extract_slice(self, image: Nifti1Image, *, smooth: bool = False) -> NDArray:
        to_voxels = np.linalg.solve(image.affine, self.grid.affine)
        voxels, shape = np.asarray(image.dataobj), self.grid.shape
        return ndimage.affine_transform(voxels, to_voxels, 0, shape, float, order=int(smooth))[0]


def to_greyscale(values: NDArray, window_max: float) -> Tile:
    grey = np.clip(values * (255 / window_max), 0, 255).round().astype(np.uint8)
    return np.repeat(grey[..., None], 3, axis=-1)


def find_edges(labels: NDArray) -> NDArray[np.bool_]:
    """Mark the pixels of each label that touch another label, or the background."""
    padded = np.pad(labels, 1, mode="edge")
    neighbours = (padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:])
    return (labels > 0) & np.any([labels != neighbour for neighbour in neighbours], axis=0)


def blend_colours(
    tile: Tile, mask: NDArray[np.bool_], colours: NDArray, opacity: float = 1
) -> Tile:
    """Blend one colour, or a tile of colours, into some pixels."""
    painted, pixels = tile.copy(), np.nonzero(mask)
    target = np.broadcast_to(colours, tile.shape)[pixels]
    painted[pixels] = np.rint(opacity * target + (1.0 - opacity) * tile[pixels])
    return painted


def save_montages(tiles: Sequence[tuple[str, View, Tile, Tile]], directory: Path) -> None:
    """Write UNDERLAY and OVERLAY, from each tile's caption, view, image and outlined image."""
    for index, name in enumerate((UNDERLAY, OVERLAY)):
        selected = [(caption, view, images[index]) for caption, view, *images in tiles]
        save_montage(selected, directory / name)


def save_montage(tiles: Sequence[tuple[str, View, Tile]], path: Path) -> None:
    """Write a JPEG file of captioned tiles, in rows of COLUMNS."""
    montage = Image.new("RGB", (COLUMNS * TILE_PIXELS, len(tiles) // COLUMNS * TILE_PIXELS))
    positions = (6, TILE_PIXELS // 2, TILE_PIXELS - 6)
    for index, (caption, view, image) in enumerate(tiles):
        left, top = index % COLUMNS * TILE_PIXELS, index // COLUMNS * TILE_PIXELS
        labels = zip(view.orientation_labels, positions, ("ld", "md", "rd"), strict=True)
        annotations = [(text, x, TILE_PIXELS - 4, anchor) for text, x, anchor in labels]
        montage.paste(Image.fromarray(image), (left, top))
        for text, x, y, anchor in (*annotations, (caption, 6, 4, "la")):
            glyphs, (dx, dy) = _render_text(text, anchor)
            montage.paste(glyphs, (left + x + dx, top + y + dy), glyphs)
    montage.save(path, "JPEG", quality=80, subsampling=0)


@cache
def _render_text(text: str, anchor: str) -> tuple[Image.Image, tuple[int, int]]:
    """Return white text with a black outline, and its corner's offset from the anchor."""
    font = ImageFont.load_default(16)
    left, top, right, bottom = map(int, font.getbbox(text, stroke_width=2, anchor=anchor))
    glyphs = Image.new("RGBA", (right - left, bottom - top))
    ImageDraw.Draw(glyphs).text(
        (-left, -top), text, "white", font, anchor, stroke_width=2, stroke_fill="black"
    )
    return glyphs, (left, top)
