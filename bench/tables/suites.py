"""The tables and the chart of `python -m bench.suite`."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from bench import chart
from bench.suites.catalogue import SUITES, Case, select, usual_dtypes
from bench.tables.markdown import STATUS_WORDS, Document, caption, describe, number, table

CHART_TITLE = "Whole models in bf16: speed-up over the faster of PyTorch eager and torch.compile"
_CHART_GROUPS = {"models": "Inference", "train": "Training step"}
_DESCRIPTIONS = {
    "attention": "Batch x heads x queries x keys x head size",
    "attention_backward": "Batch x heads x queries x keys x head size",
    "variants": "Scores",
    "models": "Model",
    "train": "Model",
}
_TRAINING = ("backward", "attention_backward", "train")
_MICROSECONDS_COUNT = ("small", "quantised")
_LOWEST = 3


@dataclass(frozen=True)
class Outcome:
    """One case. Only a correct one has figures."""

    status: str
    machine: str
    milliseconds: dict[str, float]
    errors: dict[str, float]
    peak_bytes: dict[str, int]

    @classmethod
    def read(cls, row: Document, machine: str) -> "Outcome":
        if row["status"] != "ok":
            return cls(STATUS_WORDS[row["status"]], machine, {}, {}, {})
        return cls("ok", machine, row["milliseconds"], row["errors"], row["peak_bytes"])

    @property
    def over_peers(self) -> float | None:
        peers = [time for name, time in self.milliseconds.items() if name != "backend"]
        return min(peers) / self.milliseconds["backend"] if peers else None

    @property
    def speed_up(self) -> float | None:
        """None without `torch.compile`, as it would then flatter."""
        return self.over_peers if "compile" in self.milliseconds else None

    @property
    def text(self) -> str:
        if self.over_peers is None:
            return self.status
        return f"{self.over_peers:.2f}" + " (without torch.compile)" * (self.speed_up is None)


_NOT_MEASURED = Outcome("not measured", "", {}, {}, {})

Outcomes = dict[Case, Outcome]


def latest_outcomes(runs: Sequence[Document]) -> Outcomes:
    """Of every case that the docs have, in each suite of which any was measured."""
    latest = {
        Case(row["suite"], row["name"], row["dtype"]): Outcome.read(row, describe(run["machine"]))
        for run in runs
        for row in run["workloads"]
    }
    cases = select([])
    measured = {case.suite for case in cases if case in latest}
    return {case: latest.get(case, _NOT_MEASURED) for case in cases if case.suite in measured}


def suite_tables(runs: Sequence[Document]) -> dict[str, str]:
    outcomes = latest_outcomes(runs)
    suites = dict.fromkeys(case.suite for case in outcomes)
    tables = {f"suite_{suite}": _workloads(suite, _of(outcomes, suite)) for suite in suites}
    if suites.keys() >= set(_TRAINING):
        tables["training"] = _training(_of(outcomes, *_TRAINING))
    return tables


def models_chart(runs: Sequence[Document]) -> str | None:
    outcomes = _of(latest_outcomes(runs), *_CHART_GROUPS)
    if not _of(outcomes, "models"):
        return None
    bars = [chart.Bar(_CHART_GROUPS[case.suite], case.name, o.speed_up, o.text) for case, o in outcomes.items()]
    return chart.draw(CHART_TITLE, bars, _machines(outcomes).replace("`", ""))


def _of(outcomes: Outcomes, *suites: str) -> Outcomes:
    return {case: outcome for case, outcome in outcomes.items() if case.suite in suites}


def _workloads(suite: str, outcomes: Outcomes) -> str:
    columns = {"Workload": [f"`{name}`" for name in SUITES[suite]]}
    if suite != "backward":  # its chains are too long for a table
        columns[_DESCRIPTIONS.get(suite, "Computes")] = [workload.computes for workload in SUITES[suite].values()]
    text_columns, means = len(columns), {"Workload": "Geometric mean"}
    style = ".4f" if suite in _MICROSECONDS_COUNT else ".3f"
    dtypes = usual_dtypes(suite)
    for dtype in dtypes:
        members = [outcomes[Case(suite, name, dtype)] for name in SUITES[suite]]
        prefix = f"`{dtype}`, " * (len(dtypes) > 1)
        speed_up = f"{prefix}speed-up".capitalize()
        columns[f"`{dtype}`, ms"] = [number(each.milliseconds.get("backend"), style) for each in members]
        columns[speed_up], means[speed_up] = [each.text for each in members], _mean(members)
        if any(each.errors for each in members):
            columns[f"{prefix}error".capitalize()] = [number(_error(each), ".2f") for each in members]
        if suite in _TRAINING:
            for heading, contender in ("Peak, MiB", "backend"), ("torch.compile, MiB", "compile"):
                peaks = (each.peak_bytes.get(contender) for each in members)
                columns[prefix + heading] = [number(peak and peak / 2**20, ",.0f") for peak in peaks]
    rows = [*zip(*columns.values(), strict=True), tuple(means.get(heading, "") for heading in columns)]
    return f"{table(list(columns), rows, text_columns)}\n\n{_machines(outcomes)}"


def _training(outcomes: Outcomes) -> str:
    rows = []
    for suite in _TRAINING:
        members = _of(outcomes, suite)
        ranked = sorted((each.speed_up, case.name) for case, each in members.items() if each.speed_up)
        lowest = ", ".join(f"`{name}` {speed_up:.2f}" for speed_up, name in ranked[:_LOWEST])
        rows.append([f"`{suite}`", lowest, str(len(members)), _mean(members.values())])
    return f"{table(['Suite', 'Lowest', 'Cases', 'Speed-up, geometric mean'], rows, 2)}\n\n{_machines(outcomes)}"


def _error(outcome: Outcome) -> float | None:
    theirs = outcome.errors.get("compile", math.nan)
    return outcome.errors["backend"] / theirs if theirs > 0 else None


def _mean(outcomes: Iterable[Outcome]) -> str:
    """Says so if it leaves any case out."""
    speed_ups = [outcome.speed_up for outcome in outcomes]
    if not (known := [speed_up for speed_up in speed_ups if speed_up]):
        return "-"
    return f"{statistics.geometric_mean(known):.2f}" + f" ({len(known)} of {len(speed_ups)})" * (known != speed_ups)


def _machines(outcomes: Outcomes) -> str:
    return caption({f"`{c.name}` of {c.suite} in {c.dtype}": o.machine for c, o in outcomes.items() if o.machine})
