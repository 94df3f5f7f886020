"""Draws speed-ups as an SVG bar chart."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from xml.sax.saxutils import escape

_WIDTH, _MARGIN = 760, 16
_PLOT_LEFT, _PLOT_WIDTH, _PLOT_TOP = 230, 460, 48
_ROW, _BAR, _GROUP_GAP, _LINE = 20, 14, 8, 16
_CAPTION_COLUMNS = 115
_FASTER, _SLOWER, _INK, _FAINT, _GRID = "#2166ac", "#d6792b", "#1f2328", "#59636e", "#d1d9e0"


@dataclass(frozen=True)
class Bar:
    """One row. Neighbours with the same group share its label, and a row with no speed-up has only its text."""

    group: str
    name: str
    speedup: float | None
    text: str


def draw(title: str, bars: Sequence[Bar], caption: str) -> str:
    """The axis is linear from zero and marks 1, so that a loss looks like one."""
    largest = max([1.0, *(bar.speedup for bar in bars if bar.speedup is not None)])
    step = math.ceil(largest / 8)
    ticks = range(0, math.ceil(largest) + step, step)
    scale = _PLOT_WIDTH / ticks[-1]

    rows, bottom = _rows(bars, scale)
    shapes = [_text(_MARGIN, 24, title, 'font-size="15" font-weight="bold"')]
    for tick in sorted({1, *ticks}):
        x = _PLOT_LEFT + tick * scale
        colour = _FAINT if tick == 1 else _GRID
        shapes.append(f'<line x1="{x:g}" y1="{_PLOT_TOP}" x2="{x:g}" y2="{bottom}" stroke="{colour}"/>')
        shapes.append(_text(x, bottom + _LINE, str(tick), f'text-anchor="middle" fill="{_FAINT}"'))
    shapes += rows

    y = bottom + _LINE + _GROUP_GAP
    for line in textwrap.wrap(caption, _CAPTION_COLUMNS):
        y += _LINE
        shapes.append(_text(_MARGIN, y, line, f'font-size="11" fill="{_FAINT}"'))
    height = y + _MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" viewBox="0 0 {_WIDTH} {height}" role="img"'
            f' font-family="sans-serif" font-size="12" fill="{_INK}">',
            f"<title>{escape(title)}</title>",
            '<rect width="100%" height="100%" fill="white"/>',  # or a dark page would hide the text
            *shapes,
            "</svg>\n",
        ]
    )


def _rows(bars: Sequence[Bar], scale: float) -> tuple[list[str], int]:
    """The shapes of the rows, and where they end."""
    shapes = []
    top, group = _PLOT_TOP, None
    for bar in bars:
        if bar.group != group:
            top, group = top + _GROUP_GAP, bar.group
            shapes.append(_text(_MARGIN, top + 11, group))
        shapes.append(_text(_PLOT_LEFT - 8, top + 11, bar.name, f'text-anchor="end" fill="{_FAINT}"'))
        length = scale * (bar.speedup or 0)
        if bar.speedup is not None:
            colour = _FASTER if bar.speedup >= 1 else _SLOWER
            shapes.append(f'<rect x="{_PLOT_LEFT}" y="{top}" width="{length:.1f}" height="{_BAR}" fill="{colour}"/>')
        shapes.append(_text(_PLOT_LEFT + max(length, scale) + 6, top + 11, bar.text))
        top += _ROW
    return shapes, top


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:g}" {attributes}'.rstrip() + f">{escape(text)}</text>"
