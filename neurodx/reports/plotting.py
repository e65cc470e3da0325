"""The Matplotlib style of the study figures, and their export as SVG."""

import io
import warnings
from collections.abc import Callable
from functools import wraps

import matplotlib.style
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

# The Okabe-Ito palette, which is distinguishable with colour vision deficiency.
BLUE, ORANGE, GREEN, PINK, GREY = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#777777"
COLOURS = (BLUE, ORANGE, GREEN, PINK, GREY, "#e69f00", "#56b4e9")
# Scatter plots with more points are rasterised, to limit the size of the SVG.
MAX_VECTOR_POINTS = 2000
# A journal's full width, in inches.
WIDTH = 7.2
STYLE = {
    "font.size": 8,
    "font.sans-serif": ["Arial", "Helvetica", "Liberation Sans", "DejaVu Sans"],
    "axes.titlesize": 8.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "legend.frameon": False,
    "legend.fontsize": 7,
    "lines.linewidth": 1.3,
    "figure.constrained_layout.use": True,
    # Disable mathtext, since user-supplied names can contain $. SVG text stays editable.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "neurodx",
}


def as_svg[**P](draw: Callable[P, Figure]) -> Callable[P, str]:
    """Decorate `draw` to run under STYLE, ignoring the user's rcParams, and return SVG text."""

    @wraps(draw)
    def render_svg(*args: P.args, **kwargs: P.kwargs) -> str:
        svg = io.StringIO()
        with matplotlib.style.context(STYLE, after_reset=True), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = FigureCanvasSVG(draw(*args, **kwargs)).figure
            ConstrainedLayoutEngine().execute(figure)
            # savefig draws a figure twice if it still has a layout engine.
            matplotlib.rcParams["figure.constrained_layout.use"] = False
            figure.set_layout_engine(None)
            figure.savefig(svg, format="svg", dpi=200, metadata={"Date": None})
        return svg.getvalue()

    return render_svg


def truncate_label(name: str, max_length: int = 36) -> str:
    half = max_length // 2
    return name if len(name) <= max_length else f"{name[:half]}…{name[1 - half :]}"
