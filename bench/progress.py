"""The table and the JSON file that a run writes as it goes."""

import dataclasses
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bench.results import CEILINGS, Result, Settings, summarize


class Progress:
    """Prints each result as it comes, and rewrites the JSON file, so that an interrupted run loses nothing."""

    def __init__(self, machine: dict[str, Any], settings: Settings, case_count: int, path: Path | None) -> None:
        self._machine = machine
        self._settings = settings
        self._case_count = case_count
        self._path = path
        self._columns = settings.peers + CEILINGS
        self._host_microseconds: dict[str, float] = {}
        self.results: list[Result] = []
        _say(", ".join(f"{key} {value}" for key, value in machine.items()))

    def add_host_time(self, microseconds: dict[str, float]) -> None:
        self._host_microseconds = microseconds
        times = ", ".join(f"{name} {value:.1f} us" for name, value in microseconds.items())
        _say(f"Host time of a warm call: {times}; {microseconds['fusechain'] / microseconds['eager']:.2f} of eager's")
        self._save()

    def add(self, result: Result) -> None:
        if not self.results:
            times = "".join(f"{name:>10}" for name in ("fusechain", *self._settings.peers))
            _say(f"\nTimes in ms.\n{'':37}{times}{self._ratio_headings()}   error   eager  work MiB  launches")
        self.results.append(result)
        line = f"{len(self.results):3}/{self._case_count:<3} {result.name:24} {result.mode:4}"
        if result.milliseconds:
            line += _cells(result.milliseconds, ("fusechain", *self._settings.peers), ".3f")
            line += _cells(result.ratios(), self._columns, ".2f")
            line += "".join(f"{error:8.1e}" for error in result.errors.values())
            line += f"{result.workspace_bytes / 2**20:10.1f}"
        if result.status != "ok":
            line += f"  {result.status.upper()}"
        if result.schedules:
            line += f"  {len(result.schedules)}: {' | '.join(result.schedules)}"
        _say("\n        ".join([line, *result.notes]))
        self._save()

    def finish(self) -> None:
        if self.results:
            _say(f"\n{'Geometric means':20}{'correct':>9}{self._ratio_headings()}")
        for summary in summarize(self.results):
            counts = f"{summary.correct}/{summary.cases}"
            _say(f"{summary.group:15} {summary.mode:4}{counts:>9}{_cells(summary.ratios, self._columns, '.2f')}")

    def _ratio_headings(self) -> str:
        headings = [f"x {peer}" for peer in self._settings.peers] + [f"/ {ceiling}" for ceiling in CEILINGS]
        return "".join(f"{heading:>10}" for heading in headings)

    def _save(self) -> None:
        if self._path is None:
            return
        document = {
            "machine": self._machine,
            "settings": dataclasses.asdict(self._settings),
            "host_microseconds": self._host_microseconds,
            "results": [_as_json(result) for result in self.results],
            "groups": [dataclasses.asdict(summary) for summary in summarize(self.results)],
        }
        self._path.write_text(json.dumps(document, indent=1) + "\n")


def _as_json(result: Result) -> dict[str, Any]:
    errors = {name: error if math.isfinite(error) else None for name, error in result.errors.items()}
    return dataclasses.asdict(result) | {"errors": errors, "launches": len(result.schedules), "ratios": result.ratios()}


def _cells(values: Mapping[str, float], names: tuple[str, ...], style: str) -> str:
    return "".join(f"{values[name]:10{style}}" if name in values else f"{'-':>10}" for name in names)


def _say(text: str) -> None:
    print(text, flush=True)
