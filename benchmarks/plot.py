"""Draw docs/performance.png from the table of training times in docs/performance.md."""

from __future__ import annotations

from pathlib import Path

from matplotlib.figure import Figure

PAGE = Path(__file__).parents[1] / "docs/performance.md"
COLOURS = {"CatBoost": "#e07b27", "XGBoost": "#2f6fb0", "LightGBM": "#3a9a5c"}


def main() -> None:
    section = PAGE.read_text().partition("\n## Training\n")[2].partition("\n## ")[0]
    header, _, *rows = [
        [cell.strip() for cell in line.split("|")[1:-1]] for line in section.splitlines() if "|" in line
    ]
    figure = Figure(figsize=(8, 0.62 * len(rows) + 1), layout="constrained")
    axes = figure.add_subplot(xlabel="training time as a multiple of zarrboost's", ylim=(len(rows) - 0.5, -0.5))
    for offset, (peer, colour) in enumerate(COLOURS.items(), -1):
        times = {at: row[header.index(peer)] for at, row in enumerate(rows) if row[header.index(peer)]}
        ratios = [float(own.split()[0]) / float(rows[at][1].split()[0]) for at, own in times.items()]
        bars = axes.barh([at + 0.27 * offset for at in times], ratios, 0.25, color=colour, label=peer)
        axes.bar_label(bars, fmt="{:#.2g}", padding=2, fontsize="small")
    axes.set_yticks(range(len(rows)), [row[0].replace("`", "").partition(":")[0] for row in rows])
    axes.axvline(1, color="black", linewidth=1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(PAGE.with_suffix(".png"), dpi=100)


if __name__ == "__main__":
    main()
