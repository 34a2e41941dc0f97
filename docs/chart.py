"""Draws `media/speed.png` from the table of training speeds in `performance.md`."""

import re
from pathlib import Path

from matplotlib.figure import Figure

_DOCS = Path(__file__).parent
_ROW = re.compile(r"^\| (.+?) \| ([\d,]+) \| (.+?) \| ([\d,]+) \| ([\d.]+)", re.MULTILINE)
_COLOURS = ("#D55E00", "#009E73", "#0072B2")


def main() -> None:
    page = (_DOCS / "performance.md").read_text(encoding="utf-8")
    rows = _ROW.findall(page.partition("## Training speed")[2].partition("\n#")[0])
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.subplots()
    for baseline, colour in zip(dict.fromkeys(row[2] for row in rows), _COLOURS, strict=True):
        ratios = {place: float(row[4]) for place, row in enumerate(rows) if row[2] == baseline}
        bars = axes.barh(list(ratios), list(ratios.values()), color=colour, label=baseline)
        axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.set_yticks(range(len(rows)), [row[0].replace("`", "") for row in rows])
    axes.invert_yaxis()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("Shapewright's frames a second, divided by the baseline's")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(title="baseline", loc="outside right upper", frameon=False)
    figure.savefig(_DOCS / "media/speed.png", dpi=110)


if __name__ == "__main__":
    main()
