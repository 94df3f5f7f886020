"""Rewrites the tables and the chart of README.md and docs/ from the JSON files of the benchmarks."""

import argparse
import json
import re
import statistics
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import chart

Document = dict[str, Any]

PAGES = ("README.md", "docs/performance.md", "docs/numerics.md", "docs/pytorch.md")
CHART = "docs/headline.svg"
_CHART_TITLE = "Speed-up over the faster of PyTorch eager and torch.compile"
_MARKED = re.compile(r"(<!-- begin (\w+) -->\n).*?(<!-- end \2 -->)", re.DOTALL)
_STATUS_WORDS = {"unsupported": "no kernel", "wrong": "wrong result", "failed": "failed"}


@dataclass(frozen=True)
class Timing:
    """One case of a run. Times are in milliseconds, and None where they were not measured."""

    group: str
    name: str
    mode: str
    status: str
    launches: int
    workspace_bytes: int
    peak_bytes: dict[str, int]
    machine: str
    ours: float | None
    eager: float | None
    compiled: float | None
    ceiling: float | None

    @classmethod
    def read(cls, result: Document, machine: str) -> "Timing":
        times = result["milliseconds"] if result["status"] == "ok" else {}
        return cls(
            **{key: result[key] for key in ("group", "name", "mode", "status", "launches")},
            **{key: result[key] for key in ("workspace_bytes", "peak_bytes")},
            machine=machine,
            ours=times.get("fusechain"),
            eager=times.get("eager"),
            compiled=min((times[peer] for peer in ("compile", "autotune") if peer in times), default=None),
            ceiling=times.get("product", times.get("copy")),
        )

    @property
    def over_eager(self) -> float | None:
        return self.eager / self.ours if self.ours and self.eager else None

    @property
    def over_both(self) -> float | None:
        return min(self.eager, self.compiled) / self.ours if self.ours and self.eager and self.compiled else None

    @property
    def speedup(self) -> str:
        if self.status != "ok":
            return _STATUS_WORDS[self.status]
        if self.over_both is None and self.over_eager is not None:
            return f"{self.over_eager:.2f} (eager only)"
        return _number(self.over_both, ".2f")


def latest_timings(runs: Sequence[Document]) -> list[Timing]:
    latest = {}
    for run in runs:
        for result in run["results"]:
            latest[result["group"], result["name"], result["mode"]] = Timing.read(result, _describe(run["machine"]))
    return list(latest.values())


def headline_chart(runs: Sequence[Document]) -> str | None:
    """A case with no figure against both peers keeps its row, but gets no bar."""
    timings = [timing for timing in latest_timings(runs) if timing.group == "headline"]
    bars = [chart.Bar(timing.name, timing.mode, timing.over_both, timing.speedup) for timing in timings]
    return chart.draw(_CHART_TITLE, bars, _machines(timings).replace("`", "")) if timings else None


def timing_tables(runs: Sequence[Document]) -> dict[str, str]:
    timings = latest_timings(runs)
    tables = {}
    if timings:
        groups = dict.fromkeys(timing.group for timing in timings)
        sections = (f"### {group}\n\n{_cases([t for t in timings if t.group == group])}" for group in groups)
        tables = {"means": _means(timings), "cases": "\n\n".join(sections)}
    if headline := [timing for timing in timings if timing.group == "headline"]:
        tables["headline"] = f"![{_CHART_TITLE}]({CHART})\n\n{_cases(headline, brief=True)}"
        tables["memory"] = _memory(headline)
    for run in runs:
        if times := run["host_microseconds"]:
            table = _table(["Call", "Host time, µs"], ([name, f"{time:.1f}"] for name, time in times.items()), 1)
            tables["host"] = f"{table}\n\n{_describe(run['machine'])}."
    return tables


def accuracy_tables(run: Document) -> dict[str, str]:
    schedules = list(run["accuracy"][0]["errors"])
    headings = ["Mode", "Data", "K", "cuBLAS", *(name.capitalize() for name in schedules)]
    rows = (
        [row["mode"], row["data"], str(row["depth"]), _number(row["cublas"], ".1e")]
        + [_number(row["errors"][name], ".1e") + " (past the bound)" * (name in row["broken"]) for name in schedules]
        for row in run["accuracy"]
    )
    special = (
        f"- `{loop}`: {'; '.join(misplaced) or 'every pair comes out as in plain float32'}."
        for loop, misplaced in run["misplaced"].items()
    )
    caption = "M = {}, N = {}. {}.".format(*run["shape"], _describe(run["machine"]))
    return {"accuracy": f"{_table(headings, rows, 2)}\n\n{caption}", "special": "\n".join(special)}


def model_tables(run: Document) -> dict[str, str]:
    contenders = {"backend": "Backend", "jit": "fusechain.jit", "eager": "Eager", "compile": "torch.compile"}
    headings = ["Model", "Result", "Launches", *(f"{name}, ms" for name in contenders.values())]
    rows = (
        [f"`{model['name']}`", model["status"], str(model["launches"])]
        + [_number(model["milliseconds"].get(contender), ".3f") for contender in contenders]
        for model in run["models"]
    )
    resnet = "torchvision's" if run["machine"]["torchvision"] else "that of `bench/networks.py`"
    return {"models": f"{_table(headings, rows, 2)}\n\n{_describe(run['machine'])}. ResNet-18 is {resnet}."}


def fill(text: str, tables: dict[str, str]) -> str:
    """Replaces what is between `<!-- begin NAME -->` and `<!-- end NAME -->`, for each table given."""
    return _MARKED.sub(lambda m: f"{m[1]}\n{tables[m[2]]}\n\n{m[3]}" if m[2] in tables else m[0], text)


def _cases(timings: Sequence[Timing], *, brief: bool = False) -> str:
    headings = ["Workload", "Mode", "fusechain, ms", "Eager, ms", "torch.compile, ms", "Speed-up"]
    headings += [] if brief else ["Ceiling, ms", "Launches"]
    rows = (
        [f"`{t.name}`", t.mode, *(_number(time, ".3f") for time in (t.ours, t.eager, t.compiled)), t.speedup]
        + ([] if brief else [_number(t.ceiling, ".3f"), str(t.launches or "-")])
        for t in timings
    )
    return f"{_table(headings, rows, 2)}\n\n{_machines(timings)}"


def _memory(timings: Sequence[Timing]) -> str:
    def sizes(timing: Timing) -> list[int | None]:
        return [timing.workspace_bytes, *map(timing.peak_bytes.get, ("fusechain", "eager", "compile"))]

    headings = ["Workload", "Mode", "Workspace, MiB", "fusechain, MiB", "Eager, MiB", "torch.compile, MiB"]
    rows = (
        [f"`{t.name}`", t.mode, *(_number(size and size / 2**20, ".1f") for size in sizes(t))]
        for t in timings
        if t.status == "ok"
    )
    return f"{_table(headings, rows, 2)}\n\n{_machines(timings)}"


def _means(timings: Sequence[Timing]) -> str:
    def mean(ratios: list[float]) -> str:
        return f"{statistics.geometric_mean(ratios):.2f} ({len(ratios)})" if ratios else "-"

    rows = []
    for group, mode in dict.fromkeys((timing.group, timing.mode) for timing in timings):
        members = [timing for timing in timings if (timing.group, timing.mode) == (group, mode)]
        correct = sum(timing.status == "ok" for timing in members)
        over_eager = [timing.over_eager for timing in members if timing.over_eager]
        over_both = [timing.over_both for timing in members if timing.over_both]
        worst = _number(min(over_both, default=None), ".2f")
        rows.append([group, mode, f"{correct} of {len(members)}", mean(over_eager), mean(over_both), worst])
    headings = ["Group", "Mode", "Correct", "Over eager (cases)", "Over the faster of both (cases)", "Worst"]
    return f"{_table(headings, rows, 2)}\n\n{_machines(timings)}"


def _machines(timings: Sequence[Timing]) -> str:
    """The first machine, and the cases that ran on any other."""
    first, *others = dict.fromkeys(timing.machine for timing in timings)
    exceptions = (
        f" For {', '.join(f'`{t.name}` in {t.mode}' for t in timings if t.machine == machine)}: {machine}."
        for machine in others
    )
    return f"{first}.{''.join(exceptions)}"


def _describe(machine: Document) -> str:
    text = "{card}, driver for CUDA {driver_cuda}, NVRTC {nvrtc}, PyTorch {torch}, cuDNN {cudnn}".format(**machine)
    return f"{text}, commit `{machine['commit']}`" if machine.get("commit") else text


def _number(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)


def _table(headings: list[str], rows: Iterable[list[str]], text_columns: int) -> str:
    rule = ["---"] * text_columns + ["--:"] * (len(headings) - text_columns)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headings, rule, *rows))


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.report", description=__doc__)
    parser.add_argument(
        "files",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="from bench, bench.accuracy or bench.models; a later result wins",
    )
    parser.add_argument("--root", type=Path, default=Path(__file__).parents[1], help="the checkout (default: this one)")
    options = parser.parse_args(arguments)
    runs: list[Document] = []
    tables: dict[str, str] = {}
    for path in options.files:
        try:
            document = json.loads(path.read_text())
            if "accuracy" in document:
                tables |= accuracy_tables(document)
            elif "models" in document:
                tables |= model_tables(document)
            else:
                runs.append(document)
                tables |= timing_tables(runs)
        except (OSError, ValueError, LookupError, TypeError) as error:
            parser.error(f"{path} is not the output of a benchmark: {error!r}")
    try:
        pages = {options.root / page: (options.root / page).read_text(encoding="utf-8") for page in PAGES}
    except OSError as error:
        parser.error(str(error))
    if missing := tables.keys() - {match[2] for text in pages.values() for match in _MARKED.finditer(text)}:
        parser.error(f"no page has the markers of {', '.join(sorted(missing))}")
    for path, text in pages.items():
        path.write_text(fill(text, tables), encoding="utf-8")
    print(f"Rewrote the tables: {', '.join(tables) or 'none'}")
    if svg := headline_chart(runs):
        (options.root / CHART).write_text(svg, encoding="utf-8")
        print(f"Drew {CHART}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
