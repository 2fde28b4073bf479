"""Renders a report as a self-contained HTML page."""

import base64
import warnings
from html import escape
from importlib.util import find_spec
from typing import Sequence

from lotrack.console import print_message

from .elements import Element, Figure, Table

STYLESHEET = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1b1b1b; background: #fff; max-width: 72em; margin: 2em auto;
       padding: 0 1em }
h2 { font-size: 1.15em; margin: 2em 0 .3em }
p { color: #555; margin: .3em 0 }
div { overflow-x: auto }
img { max-width: 100% }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2em .7em; border-bottom: 1px solid #ddd; text-align: right }
th:first-child, td:first-child { text-align: left }
"""


def render_page(title: str, elements: Sequence[Element]) -> str:
    if not find_spec("matplotlib"):
        print_message("lo-bench: the page has no plots; they need lo-track's [bench] extra (matplotlib)")
        elements = [element for element in elements if isinstance(element, Table)]
    head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{escape(title)}</title>'
    body = "\n".join(
        f"<h2>{escape(element.title)}</h2>"
        + (_render_table(element) if isinstance(element, Table) else _render_figure(element))
        for element in elements
    )
    return (
        f'<!doctype html>\n<html lang="en">{head}<style>{STYLESHEET}</style>\n'
        f"<h1>{escape(title)}</h1>\n{body}\n</html>\n"
    )


def _render_table(table: Table) -> str:
    tags = ["th"] + ["td"] * len(table.rows)
    rows = ("".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) for tag, row in zip(tags, table.rows))
    return f"<p>{escape(table.caption)}</p><div><table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table></div>"


def _render_figure(figure: Figure) -> str:
    from .plots import render_svg  # imports matplotlib, which is optional

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser renders the glyphs that matplotlib's font lacks
        encoded_svg = base64.b64encode(render_svg(figure)).decode()
    return f'<img alt="{escape(figure.title)}" src="data:image/svg+xml;base64,{encoded_svg}">'
