"""What all figures share: colours, fonts and saving."""

import io
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure

from resattn.base.errors import EngineError
from resattn.base.messages import printable
from resattn.base.outputs import mark, write_output
from resattn.base.quiet import ignore_warnings

# Okabe and Ito's colours, which colour-blind readers can tell apart; their yellow is too pale for a line.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_FORMATS = ("png", "svg", "pdf")
_OTHER_SCRIPTS = ("Noto Sans CJK", "WenQuanYi", "Droid Sans Fallback", "IPAGothic", "Unifont")
_SETTINGS = threading.RLock()  # the process has one rcParams


def check_format(path: Path) -> None:
    if path.suffix.lower()[1:] not in _FORMATS:
        raise EngineError(f"{path}: a picture's name ends in .{', .'.join(_FORMATS)}")


@contextmanager
def _style() -> Iterator[None]:
    installed = sorted({font.name for font in font_manager.fontManager.ttflist if font.name.startswith(_OTHER_SCRIPTS)})
    # Users' names are text, also with a $ in them.
    ours = {"text.parse_math": False, "font.size": 9, "font.family": ["DejaVu Sans", *installed[:2]]}
    with _SETTINGS, matplotlib.rc_context(ours):
        yield


styled = _style()  # decorates each function that draws, so that the caller's own settings stay as they are


def new_figure(width: float, height: float) -> Figure:
    return Figure((width, height), dpi=110, layout="constrained")


def save(figure: Figure, path: Path, verb: str) -> None:
    check_format(path)
    buffer, format = io.BytesIO(), path.suffix.lower()[1:]
    metadata = {"Software" if format == "png" else "Creator": mark(verb)}
    with ignore_warnings(UserWarning):  # about glyphs that no font has
        figure.savefig(buffer, format=format, metadata=metadata)
    write_output(verb, path, buffer.getvalue())


def short(name: str, length: int = 22) -> str:
    """No font has a control character, and no SVG file may hold one."""
    name = re.sub(r"[\x00-\x1f\x7f-\x9f\ufffe\uffff]", lambda found: ascii(found[0])[1:-1], printable(name))
    return name if len(name) <= length else name[: length - 1] + "…"
