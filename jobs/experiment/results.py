"""A study's tables, from each variant's figures under each seed."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa

from evenfeed.jobs.evaluation import measure
from evenfeed.jobs.experiment import intervals
from evenfeed.jobs.experiment.intervals import Measured
from evenfeed.jobs.experiment.study import METRICS, Study
from evenfeed.lake.schemas import COUNT, FLAG, NUMBER, TEXT

Row = dict[str, Any]

_ESTIMATE = dict.fromkeys(["value", "low", "high"], NUMBER)
_GAIN = dict.fromkeys(["gain", "gain_low", "gain_high"], NUMBER)
_NOTES = {"clicks": COUNT, "epochs": COUNT, "fallback": FLAG}
_SCHEMAS = {
    "results": {"variant": TEXT, "sweep": TEXT, "at": NUMBER, "metric": TEXT, **_ESTIMATE, "baseline": TEXT, **_GAIN},
    "runs": {"variant": TEXT, "seed": COUNT, "metric": TEXT, "value": NUMBER, **_NOTES},
    "claims": {
        **dict.fromkeys(["claim", "verdict", "metric", "higher", "lower"], TEXT),
        **{"margin": NUMBER, **_GAIN, "pair_verdict": TEXT},
    },
}
_OF_ALL = {"n": COUNT, "seeds": COUNT, "simulated": FLAG}


class Results:
    def __init__(self, study: Study, reader: np.ndarray) -> None:
        self.study, self._reader = study, reader
        self.baseline = study.baseline or study.variants[0].name
        self.runs: list[Row] = []
        self.notes: dict[str, list[Row]] = {}
        """By variant, what each seed's training noted."""
        self._measured: dict[tuple[str, str], Measured] = {}

    def add(self, variant: str, seed: int, figures: dict[str, np.ndarray], notes: Row) -> None:
        self.notes.setdefault(variant, []).append(notes)
        for metric in METRICS:
            one = Measured.of(figures[metric], measure.weights_of(figures, metric))
            before = self._measured.get((variant, metric))
            self._measured[variant, metric] = before + one if before else one
            self.runs.append({"variant": variant, "seed": seed, "metric": metric, "value": one.by_seed[0], **notes})

    def _gain(self, higher: str, lower: str, metric: str) -> intervals.Estimate:
        return (self._measured[higher, metric] - self._measured[lower, metric]).estimate(self._reader)

    def tables(self, simulated: bool) -> dict[str, pa.Table]:
        seeds = len(self.notes[self.baseline])
        rows = {"results": self._results(), "runs": self.runs, "claims": self._claims(seeds)}
        of_all = {"n": len(self._reader), "seeds": seeds, "simulated": simulated}
        return {
            name: pa.Table.from_pylist([row | of_all for row in rows[name]], pa.schema(columns | _OF_ALL))
            for name, columns in _SCHEMAS.items()
        }

    def _results(self) -> list[Row]:
        return [
            {"variant": one.name, "sweep": one.sweep, "at": one.at, "metric": metric, "baseline": self.baseline}
            | asdict(self._measured[one.name, metric].estimate(self._reader))
            | _as_gain(self._gain(one.name, self.baseline, metric))
            for one in self.study.variants
            for metric in METRICS
        ]

    def _claims(self, seeds: int) -> list[Row]:
        rows = []
        for claim in self.study.claim:
            gains = {pair: self._gain(*pair, claim.metric) for pair in claim.pairs}
            verdicts = {pair: intervals.verdict(gain, claim.margin, seeds) for pair, gain in gains.items()}
            shared = {"claim": claim.says, "verdict": intervals.together(verdicts.values()), **claim.model_dump()}
            rows += [
                shared | {"higher": pair[0], "lower": pair[1], "pair_verdict": verdicts[pair]} | _as_gain(gain)
                for pair, gain in gains.items()
            ]
        return rows


def _as_gain(gain: intervals.Estimate) -> Row:
    return dict(zip(_GAIN, asdict(gain).values(), strict=True))
