"""The QC overlay of a T1: brain mask, tissues, regions, structures, planimetry and cortex."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine

from neurodx.atlas import (
    DEEP_STRUCTURES,
    FOURTH_VENTRICLE,
    HYPOINTENSITY,
    LATERAL_VENTRICLES,
    THIRD_VENTRICLE,
)
from neurodx.imaging import template
from neurodx.imaging.export import NativeSpaceMaps
from neurodx.imaging.filters import dilate_mask
from neurodx.imaging.morphometry.brainstem import MIDBRAIN, PONS, Planimetry
from neurodx.imaging.resample import resample_labels, resample_volume
from neurodx.imaging.volume import Grid, Labels, Matrix, Volume
from neurodx.reports import colours
from neurodx.reports.slices import (
    AXIAL,
    CORONAL,
    SAGITTAL,
    TILE_PIXELS,
    Tile,
    View,
    blend_colours,
    find_edges,
    save_montage,
    save_montages,
    to_greyscale,
)

# White matter is 1. The brainstem is all bright, and needs a narrow window.
WINDOW_MAX, BRAINSTEM_WINDOW_MIN = 1.22, 0.45
DISPLAY_MARGIN_MM = 6
MASK_COLOUR, WIDTH_COLOUR = np.array([colours.MASK_COLOUR, colours.WIDTH_COLOUR])
RESIDUAL_COLOUR = np.array(colours.RESIDUAL_COLOUR)
TISSUE_COLOURS = np.array([(0, 0, 0), *colours.TISSUE_COLOURS.values()])
REGION_COLOURS = np.array([colours.get_region_colour(label) for label in range(256)])


def _build_orthogonal_views(x_mm: float, y_mm: float, z_mm: float) -> list[View]:
    return [
        View(SAGITTAL, (x_mm, -18, 6), 200),
        View(CORONAL, (0, y_mm, 6), 180),
        View(AXIAL, (0, -18, z_mm), 200),
    ]


# In template coordinates. Each layer has different slices, so that more of the brain is shown.
VIEWS = {
    "Brain mask": _build_orthogonal_views(-6, -58, -16),
    "Tissues": _build_orthogonal_views(28, -20, 22),
    "Regions": _build_orthogonal_views(-26, 2, 4),
    "Brainstem": [
        View(SAGITTAL, (4, -28, -34), 90),
        View(CORONAL, (0, -21, -24), 70),
        View(AXIAL, (0, -21, -11), 60),
    ],
    "Hippocampi": [
        View(SAGITTAL, (-27, -20, -12), 70),
        View(CORONAL, (0, -18, -8), 96),
        View(SAGITTAL, (28, -20, -12), 70),
    ],
    "Basal ganglia": [
        View(CORONAL, (0, 10, 4), 90),
        View(CORONAL, (0, -4, -2), 90),
        View(AXIAL, (0, -8, 3), 96),
    ],
}
CORTEX_VIEWS = [
    View(plane, (x_mm, y_mm, z_mm), 80)
    for plane, y_mm, z_mm in (
        (AXIAL, -22, 50),
        (CORONAL, -14, -8),
        (AXIAL, 32, 14),
    )
    for x_mm in (-40, 40)
]
# The close-ups outline each deep structure in one colour on both sides, the ventricles in blue and
# the lesions in white.
OUTLINE_COLOURS = np.zeros((256, 3))
for name, structure in DEEP_STRUCTURES.items():
    OUTLINE_COLOURS[list(structure.labels)] = colours.STRUCTURE_COLOURS[name]
OUTLINE_COLOURS[[*LATERAL_VENTRICLES, THIRD_VENTRICLE, FOURTH_VENTRICLE]] = TISSUE_COLOURS[3]
OUTLINE_COLOURS[HYPOINTENSITY] = colours.LESION_COLOUR


@cache
def _build_display_mask() -> Volume:
    """Return the template's dilated mask, so that a wrong brain mask cannot reveal the face."""
    mask = template.get_head_mask()
    return mask.with_data(
        dilate_mask(mask.data > 0.5, mask.grid.spacing_mm, DISPLAY_MARGIN_MM).astype(np.float32)
    )


def draw_anatomy(
    corrected: Volume,
    maps: NativeSpaceMaps,
    planimetry: Planimetry,
    residual_score: Volume,
    cortex_boundaries: Volume,
    template_to_native: Matrix,
    directory: Path,
) -> None:
    """Write the overlay of a scan with white matter at 1, in the template's orientation."""
    tiles = []
    for layer, views in (VIEWS | _select_axial_view(residual_score)).items():
        for view in views:
            tile = _render_tile(corrected, view, template_to_native, layer == "Brainstem")
            caption = layer if view is views[0] else ""
            outlined = _draw_layer(tile, layer, view.grid.apply_affine(template_to_native), maps)
            is_abnormal = resample_volume(residual_score, view.grid).data[0] > 1
            tiles.append(
                (
                    caption,
                    view,
                    tile,
                    blend_colours(outlined, find_edges(is_abnormal), RESIDUAL_COLOUR),
                )
            )
    tiles += _draw_planimetry(corrected, planimetry, template_to_native)
    tiles += _draw_cortex(corrected, cortex_boundaries, template_to_native)
    save_montages(tiles, directory)


def draw_visit(corrected: Volume, template_to_native: Matrix, path: Path) -> None:
    """Write the slices of one visit that the review page alternates with the other visits'."""
    tiles = [
        (
            layer if view is views[0] and index > 2 else "",
            view,
            _render_tile(corrected, view, template_to_native, False),
        )
        for index, (layer, views) in enumerate(VIEWS.items())
        for view in views
    ]
    save_montage(tiles, path)


def _draw_cortex(
    image: Volume, boundaries: Volume, template_to_native: Matrix
) -> Iterator[tuple[str, View, Tile, Tile]]:
    """Yield close-ups with the inner and outer boundaries between which thickness is measured."""
    for view in CORTEX_VIEWS:
        outlined = tile = _render_tile(image, view, template_to_native, False)
        levels = resample_volume(boundaries, view.grid.apply_affine(template_to_native), pad=False)
        is_near_cortex = resample_labels(template.load_cropped("cortex"), view.grid)[0] > 0
        for level, colour in zip(levels.data[:, 0], colours.CORTEX_COLOURS.values(), strict=True):
            outlined = blend_colours(
                outlined, find_edges(level > 0) & is_near_cortex, np.array(colour)
            )
        yield "Cortex" if view is CORTEX_VIEWS[0] else "", view, tile, outlined


def _select_axial_view(residual_score: Volume) -> dict[str, list[View]]:
    """Return the slice through most of any lesion or void, or else through the ventricles."""
    areas = (residual_score.data > 1).sum(axis=(0, 1))
    if not areas.any():
        return {"Ventricles": [View(AXIAL, (0, -18, 18), 160)]}
    z_mm = residual_score.grid.get_coordinates_mm()[2].ravel()[areas.argmax()]
    return {"Lesion or void": [View(AXIAL, (0, -18, z_mm), 200)]}


def _render_tile(image: Volume, view: View, template_to_native: Matrix, is_brainstem: bool) -> Tile:
    window_min = BRAINSTEM_WINDOW_MIN if is_brainstem else 0
    values = resample_volume(image, view.grid.apply_affine(template_to_native)).data[0]
    return to_greyscale(
        values * (resample_volume(_build_display_mask(), view.grid).data[0] > 0.5) - window_min,
        WINDOW_MAX - window_min,
    )


def _draw_planimetry(
    image: Volume, planimetry: Planimetry, template_to_native: Matrix
) -> Iterator[tuple[str, View, Tile, Tile]]:
    """Yield the tiles of the planes in which the areas and the widths were measured."""
    section, view = planimetry.section, View(SAGITTAL, (0, -28, -28), 70)
    tile = _render_tile(image, view, section.template_to_native, False)
    midbrain, pons = section.fractions.data
    labels = ((midbrain + pons > 0.5) * np.where(midbrain > pons, MIDBRAIN, PONS)).astype(np.uint8)
    labels = resample_labels(
        section.fractions.with_data(labels), view.grid.apply_affine(section.template_to_native)
    )[0]
    yield (
        "Midbrain and pons areas",
        view,
        tile,
        blend_colours(tile, find_edges(labels), REGION_COLOURS[labels]),
    )
    for caption, plane, borders in (
        ("Middle peduncles", SAGITTAL, planimetry.mcp_borders),
        ("Superior peduncles", CORONAL, planimetry.scp_borders),
    ):
        for index, ends in enumerate(apply_affine(np.linalg.inv(template_to_native), borders)):
            view = View(plane, tuple(ends.mean(axis=0)), 40)
            tile = _render_tile(image, view, template_to_native, False)
            pixels = apply_affine(
                np.linalg.inv(view.grid.affine), np.linspace(ends[0], ends[1], TILE_PIXELS)
            )
            line = np.zeros(tile.shape[:2], bool)
            for shift in (0, 1):
                line[*(pixels[:, 1:].astype(int) + shift).T] = True
            yield "" if index else caption, view, tile, blend_colours(tile, line, WIDTH_COLOUR)


def _draw_layer(tile: Tile, layer: str, plane: Grid, maps: NativeSpaceMaps) -> Tile:
    def slice_labels(labels: Labels) -> Labels:
        return resample_labels(Volume(labels, maps.grid.affine), plane)[0]

    if layer == "Brain mask":
        return blend_colours(tile, find_edges(slice_labels(maps.mask)), MASK_COLOUR)
    if layer == "Tissues":
        tissues = slice_labels(maps.tissues)
        return blend_colours(tile, tissues > 0, TISSUE_COLOURS[tissues], 0.4)
    if layer == "Regions":
        regions = slice_labels(maps.regions)
        return blend_colours(tile, regions > 0, REGION_COLOURS[regions], 0.35)
    if layer == "Brainstem":
        labels = slice_labels(maps.regions)
        labels[labels <= template.LAST_CEREBRAL_REGION] = 0
        return blend_colours(tile, find_edges(labels), REGION_COLOURS[labels])
    labels = slice_labels(maps.structures)
    outlines = OUTLINE_COLOURS[labels]
    return blend_colours(tile, find_edges(labels) & outlines.any(axis=-1), outlines)
