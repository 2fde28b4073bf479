"""Renders figures as SVG."""

import io

import matplotlib.figure
from matplotlib.axes import Axes

from .elements import BarChart, Figure, LinePlot

LINE_STYLES = ("-", "--", ":", "-.")
COLOR_COUNT = 10  # of matplotlib's default color cycle
MAX_MARKER_COUNT = 10  # a line with more points is drawn without markers


def render_svg(figure: Figure) -> bytes:
    bar_count = max((len(panel.bars) for panel in figure.panels if isinstance(panel, BarChart)), default=0)
    canvas = matplotlib.figure.Figure(figsize=(5 * len(figure.panels), 0.6 + 0.3 * bar_count if bar_count else 3.8))
    axes_grid = canvas.subplots(1, len(figure.panels), sharey=bar_count > 0, squeeze=False)
    for axes, panel in zip(axes_grid[0], figure.panels):
        if isinstance(panel, BarChart):
            _draw_bar_chart(axes, panel)
        else:
            _draw_line_plot(axes, panel)
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):  # emit text elements, which use the browser's fonts
        canvas.savefig(buffer, format="svg", bbox_inches="tight")
    return buffer.getvalue()


def _draw_line_plot(axes: Axes, plot: LinePlot) -> None:
    for index, (label, (x, y)) in enumerate(plot.lines.items()):
        if len(x):
            axes.plot(
                x,
                y,
                color=f"C{index % COLOR_COUNT}",
                linestyle=LINE_STYLES[index // COLOR_COUNT % len(LINE_STYLES)],
                marker="o" if len(x) <= MAX_MARKER_COUNT else "",
                label=f" {label}",  # matplotlib omits a label that starts with an underscore
                clip_on=False,
            )
    axes.set(xlabel=plot.x_label, ylabel=plot.y_label, xlim=(0, plot.x_limit), ylim=(0, 1))
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")


def _draw_bar_chart(axes: Axes, chart: BarChart) -> None:
    names, values = zip(*chart.bars)
    positions = range(0, -len(names), -1)
    axes.barh(positions, values)
    axes.set_yticks(positions)
    axes.set_yticklabels(names)
    axes.set_xlabel(chart.label)
