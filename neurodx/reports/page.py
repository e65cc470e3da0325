"""Render self-contained HTML pages, with autoescaping of user-supplied text."""

import re
from base64 import b64encode
from functools import cache
from importlib.metadata import version
from typing import Any

lazy from jinja2 import Environment, PackageLoader, StrictUndefined
lazy from markupsafe import Markup

from neurodx.reports import citations

_LONG_WORD = re.compile(r"\S{15,}")
# Up to 8 characters, ending at a separator if there is one.
_FRAGMENT = re.compile(r".{1,7}[_+/-]|.{1,8}")


def render_page(template_name: str, **context: Any) -> str:
    """Render a template from `templates/`. A page extends base.html."""
    return _get_environment().get_template(template_name).render(**context)


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("neurodx.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals["version"] = version("neurodx")
    environment.globals["tripod_reference"] = citations.COLLINS
    environment.filters["svg_url"] = _encode_svg_url
    environment.filters["breakable"] = _insert_word_breaks
    return environment


def _insert_word_breaks(value: object) -> Markup:
    """Escape `value`, and let its long words wrap. CSS's `overflow-wrap` would split numbers."""
    marked = _LONG_WORD.sub(lambda match: "\0".join(_FRAGMENT.findall(match[0])), str(value))
    return Markup("<wbr>").join(marked.split("\0"))


def _encode_svg_url(svg: str) -> str:
    """Return a data URL. An SVG in an <img> runs no scripts, and can be saved from the page."""
    return encode_data_url(svg.encode(), "image/svg+xml")


def encode_data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{b64encode(content).decode()}"
