"""The table and the plot."""

from pathlib import Path
from statistics import geometric_mean

from matplotlib.figure import Figure

from .measure import Result

BEST = "best rival"
# A longer suite shows only so many cases, the worst, though all count in its mean.
MOST_SHOWN = 64


def ratios(result: Result) -> dict[str, float]:
    """How many times as fast as each other contender we are."""
    best = {BEST: min(result.rivals.values())} if result.rivals else {}
    others = result.rivals | best | result.ceilings
    return {name: seconds / result.seconds for name, seconds in others.items()}


def shown(results: list[Result]) -> list[Result]:
    if len(results) <= MOST_SHOWN:
        return results
    return sorted(results, key=lambda result: ratios(result)[BEST])[:MOST_SHOWN]


def table(suite: str, results: list[Result]) -> str:
    rows = [ratios(result) for result in results]
    names = list(dict.fromkeys(name for row in rows for name in row))
    columns = [[row[name] for row in rows if name in row] for name in names]
    lines = [[suite, "ours, ms", "scratch, KiB", *names], ["---", *["--:"] * (len(names) + 2)]]
    for result in shown(results):
        row = ratios(result)
        cells = [f"{row[name]:.2f}" if name in row else "" for name in names]
        ours = [f"{result.seconds * 1e3:.4g}", str(result.workspace_bytes >> 10)]
        lines.append([f"`{result.name}`", *ours, *cells])
    lines.append(
        ["geometric mean", "", "", *(f"{geometric_mean(column):.2f}" for column in columns)]
    )
    lines.append(["worst", "", "", *(f"{min(column):.2f}" for column in columns)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def plot(suites: dict[str, list[Result]], title: str) -> Figure:
    raced = {suite: [r for r in shown(results) if r.rivals] for suite, results in suites.items()}
    figure = Figure(figsize=(9, 1.5 + 0.2 * sum(map(len, raced.values()))), layout="constrained")
    axes = figure.subplots()
    for suite, results in raced.items():
        speeds = [ratios(result)[BEST] - 1 for result in results]
        axes.barh([result.name for result in results], speeds, left=1, label=suite)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set(title=f"Speed beside the best rival: {title}", ymargin=0.01)
    axes.invert_yaxis()
    axes.tick_params(axis="y", labelsize=8)
    axes.legend()
    return figure


def write(suites: dict[str, list[Result]], title: str, stem: Path) -> None:
    suites = {suite: results for suite, results in suites.items() if results}
    heading = f"# {title}\n\nEach figure is how many times as fast as that contender we are."
    heading += " `memcpy` and `read` are ceilings, on one thread."
    text = "\n\n".join([heading, *(table(suite, results) for suite, results in suites.items())])
    print(text)
    stem.parent.mkdir(parents=True, exist_ok=True)
    stem.with_suffix(".md").write_text(text + "\n", encoding="utf-8")
    plot(suites, title).savefig(stem.with_suffix(".png"), dpi=100)
    print(f"\nwritten to {stem}.md and .png")
