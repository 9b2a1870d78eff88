"""The look that charts share, and the forms that they are saved in. Matplotlib is imported on use."""

import html
import io
import warnings
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recurra.errors import DataError, import_extra

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Draw = Callable[["Figure"], None]
INK, ACCENT, FAINT = "#3b4252", "#1f6fd0", "#9aa3b2"
_FORMATS = (".png", ".svg", ".pdf", ".html")
_FONT_PACKAGE, _FONT_FILE = "noto_cjk_sans_jp_regular", "NotoSansCJKjp-Regular.otf"
_STYLE: Any = {
    "font.family": ["DejaVu Sans", "Noto Sans CJK JP"],
    "font.size": 9,
    "text.parse_math": False,  # a column's name may hold dollar signs
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": FAINT,
    "axes.grid": True,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-5, 10),
    "grid.color": "#e8ebf0",
    "legend.frameon": False,
    "date.converter": "concise",
    "savefig.dpi": 144,
}
_PAGE = """<!doctype html>
<meta charset="utf-8">
<title>{title}</title>
<style>svg {{ display: block; margin: auto; width: 100%; max-width: 80rem; height: auto }}</style>
{svg}
"""


def check_chart_file(path: Path) -> None:
    """Refuse what `save_chart` could not write, before any work is done."""
    if path.suffix.lower() not in _FORMATS:
        raise DataError(f"{path} has no known extension. Set --plot to a name that ends in {', '.join(_FORMATS)}.")
    if not path.parent.is_dir():
        raise DataError(f"{path} cannot be written: there is no folder {path.parent}. Create it, or change --plot.")
    _require_libraries()


def save_chart(draw: Draw, path: Path) -> None:
    form = path.suffix.lower()[1:]
    page = form == "html" and _PAGE.format(title=html.escape(path.stem), svg=inline_svg(draw)).encode()
    try:
        path.write_bytes(page or render(draw, form))
    except OSError as error:
        raise DataError(f"{path} cannot be written: {error.strerror or error}. Change --plot.") from error


def inline_svg(draw: Draw) -> str:
    """For a web page. Letters are outlines, so that it needs no font."""
    svg = render(draw, "svg").decode()
    return svg[svg.index("<svg") :]


def render(draw: Draw, form: str) -> bytes:
    """As png, svg or pdf. The user's own Matplotlib settings are neither used nor changed."""
    _require_libraries()
    from matplotlib import font_manager, style
    from matplotlib.figure import Figure

    if not any(font.fname.endswith(_FONT_FILE) for font in font_manager.fontManager.ttflist):
        font_manager.fontManager.addfont(str(files(_FONT_PACKAGE) / _FONT_FILE))
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # it is drawn as a box, which says enough
        figure, output = Figure(layout="constrained"), io.BytesIO()
        draw(figure)
        figure.savefig(output, format=form)
    return output.getvalue()


def _require_libraries() -> None:
    for module in ("matplotlib", _FONT_PACKAGE):
        import_extra(module, "charts", "Drawing a chart")
