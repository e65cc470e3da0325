"""Plots of regional values, overlaid on views of the template."""

import io
import math
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray
from PIL import Image
from PIL.PngImagePlugin import putchunk

from neurodx import atlas
from neurodx.features import Measure
from neurodx.reports.montages import (
    Montage,
    build_cortex_montage,
    build_slice_montage,
    list_regions,
)
from neurodx.reports.page import encode_data_url, render_page
from neurodx.reports.plotting import GREY, WIDTH, as_svg

MAX_Z = 4
_TISSUE_NAMES = {"gm": "Grey matter", "wm": "White matter", "csf": "CSF"}
_RELATIVE_SIDES = ("contralateral", "ipsilateral", "contralateral - ipsilateral")
# The contralateral hemisphere is drawn on the left.
_SWAPPED_SIDES = {"L": "C", "R": "I", "left": "contralateral", "right": "ipsilateral"}
type Values = Iterable[tuple[Measure, float]]


def plot_brain_map(
    values: Values, label: str, *, are_proportions: bool = False, signed_limit: float | None = None
) -> str | None:
    """Plot non-negative values, or values within ±`signed_limit`. None if no region has one."""
    values = list(values)
    if is_swapped := any(measure.side in _RELATIVE_SIDES for measure, _ in values):
        # An unpaired left or right feature has no position on such a map.
        values = [item for item in values if item[0].side or not _has_side(item[0].region)]
    if not (maps := build_region_maps(values)):
        return None
    largest = max(np.nan_to_num(by_label).max() for by_label in maps.values())
    maximum = 1 if are_proportions else largest or 1
    scale = ScalarMappable(Normalize(0, maximum), colormaps["YlOrRd"])
    if signed_limit is not None:
        scale = ScalarMappable(Normalize(-signed_limit, signed_limit), colormaps["RdBu_r"])
    return _draw_maps(maps, label, scale, are_proportions, _SWAPPED_SIDES if is_swapped else {})


def build_region_maps(values: Values) -> dict[str, NDArray[np.float64]]:
    """Return a lookup table by atlas label for each type of measure, with NaN where missing."""
    labels = {region: label for label, region in enumerate(list_regions(), 1)}
    maps = defaultdict[str, NDArray[np.float64]](lambda: np.full(len(labels) + 1, np.nan))
    for measure, value in values:
        if measure.region in labels and not math.isnan(value):
            for region in _list_drawn_regions(measure):
                maps[describe_measure(measure)][labels[region]] = value
    return dict(maps)


def describe_measure(measure: Measure) -> str:
    """Return the name of a type of measure, such as "Grey matter" or "Cortical thickness"."""
    name = f"{measure.of.upper()} SUVR" if measure.kind == "uptake" else measure.kind.capitalize()
    name = _TISSUE_NAMES.get(measure.of, name.strip())
    if measure.region in atlas.CORTEX_NAMES:
        has_kind = measure.kind in ("thickness", "volume", "area")
        name = f"Cortical {measure.of or measure.kind}" if has_kind or measure.of else "Cortex"
    return name + ", asymmetry" * measure.is_asymmetry


def _has_side(region: str) -> bool:
    return region.endswith(("_L", "_R")) or region in atlas.CORTEX_NAMES


def _list_drawn_regions(measure: Measure) -> list[str]:
    """Return the regions that show `measure`. An asymmetry is drawn on its first side, the left."""
    right = re.sub("^lh_", "rh_", re.sub("_L$", "_R", measure.region))
    by_side = {"bilateral": [measure.region, right], "ipsilateral": [right]}
    return by_side.get(measure.side, [measure.region])


def _select_montage(by_label: NDArray) -> Montage:
    is_cortical = np.isnan(by_label[: len(atlas.region_names()) + 1]).all()
    return build_cortex_montage() if is_cortical else build_slice_montage()


@as_svg
def _draw_maps(
    maps: dict[str, NDArray],
    label: str,
    scale: ScalarMappable,
    are_proportions: bool,
    side_names: dict[str, str],
) -> Figure:
    figure = Figure(figsize=(WIDTH, 0.5 + 1.5 * len(maps)))
    panels = figure.subplots(len(maps), squeeze=False)[:, 0]
    for axes, (measure, values) in zip(panels, maps.items(), strict=True):
        montage = _select_montage(values)
        anatomy, labels = montage.intensities, montage.labels
        tint, opacity = np.hsplit(_compute_colours(values, scale), [3])
        blended = anatomy[..., None] * (1 - opacity[labels]) + (tint * opacity)[labels]
        axes.imshow((255 * blended).astype(np.uint8), origin="lower", interpolation="none")
        axes.set(xticks=[], yticks=[], frame_on=False, ylabel=measure.replace(", ", ",\n"))
        names, positions = zip(*montage.captions, strict=True)
        captions = [", ".join(side_names.get(n, n) for n in name.split(", ")) for name in names]
        axes.set_xticks(positions, captions, fontsize=7)
        axes.tick_params(length=0)
        for side, x in montage.side_marks:
            axes.text(x, 0, side_names.get(side, side), ha="center", size=7, color=GREY)
    figure.colorbar(
        scale,
        ax=panels,
        location="bottom",
        shrink=0.35,
        aspect=30,
        pad=0.02,
        format=PercentFormatter(1) if are_proportions else None,
        label=label,
    )
    return figure


def _compute_colours(values: NDArray, scale: ScalarMappable) -> NDArray:
    """Return RGBA. Opacity increases with magnitude, so small values leave the anatomy visible."""
    values = np.nan_to_num(values)
    opacity = np.clip(np.abs(values) / scale.get_clim()[1] * 2.5, 0, 0.9)
    return np.column_stack(
        [scale.get_cmap()(np.interp(values, scale.get_clim(), (0, 1)))[:, :3], opacity]
    )


def draw_z_map(values: Values) -> str | None:
    """Draw z-scores as palette images in an SVG, which is fast enough for each of a cohort."""
    if not (maps := build_region_maps(values)):
        return None
    scale = ScalarMappable(Normalize(-MAX_Z, MAX_Z), colormaps["RdBu_r"])
    montages = {name: _select_montage(by_label) for name, by_label in maps.items()}
    colours = (255 * _compute_colours(np.linspace(-MAX_Z, MAX_Z, 17), scale)).astype(int)
    return render_page(
        "z_map.svg",
        width=max(montage.labels.shape[1] for montage in montages.values()),
        anatomies={montage: _encode_anatomy_url(montage) for montage in montages.values()},
        rows=[
            (name, montage, _encode_overlay_url(montage, _compute_colours(maps[name], scale)))
            for name, montage in montages.items()
        ],
        colours=list(map(tuple, colours.tolist())),
        limit=MAX_Z,
    )


@cache
def _encode_anatomy_url(montage: Montage) -> str:
    anatomy = (255 * montage.intensities[::-1]).astype(np.uint8)
    Image.fromarray(anatomy).save(buffer := io.BytesIO(), "jpeg", quality=60, optimize=True)
    return encode_data_url(buffer.getvalue(), "image/jpeg")


@cache
def _encode_label_png(montage: Montage) -> tuple[bytes, bytes]:
    """Return the montage's labels as a palette PNG: the parts before and after its palette."""
    image = Image.fromarray(montage.labels[::-1])
    image.putpalette(bytes(768))
    image.save(buffer := io.BytesIO(), "png", compress_level=9, bits=8)
    png, length_size = buffer.getvalue(), 4
    return png[: png.index(b"PLTE") - length_size], png[png.index(b"IDAT") - length_size :]


def _encode_overlay_url(montage: Montage, colours: NDArray) -> str:
    """Give the labels RGBA `colours`, without compressing the image again."""
    (header, pixels), palette = _encode_label_png(montage), (255 * colours).astype(np.uint8)
    chunks = io.BytesIO()
    putchunk(chunks, b"PLTE", palette[:, :3].tobytes())
    putchunk(chunks, b"tRNS", palette[:, 3].tobytes())
    return encode_data_url(header + chunks.getvalue() + pixels, "image/png")
