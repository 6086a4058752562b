"""Training samples: each click with K negatives from its own impression, or on a day with no labels each read."""

from datetime import date
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenfeed.jobs.config.settings import Samples
from evenfeed.jobs.config.workspace import Workspace, on_snapshot, window
from evenfeed.jobs.data import logs
from evenfeed.jobs.data.arrays import as_lists, entry_hashes, lengths, mix, numbers
from evenfeed.jobs.data.results import SAMPLES, Sampled
from evenfeed.jobs.ingest.merge import histories
from evenfeed.jobs.ingest.merge.database import Session, database
from evenfeed.jobs.ingest.merge.parts import Rows, Tables, parts
from evenfeed.jobs.quality import gate
from evenfeed.jobs.quality.untrusted_reads import rebuild_histories
from evenfeed.jobs.ranking import examination
from evenfeed.jobs.ranking.examination import Examination, logged_positions
from evenfeed.jobs.runtime import progress
from evenfeed.jobs.training import view_samples
from evenfeed.models.ragged import Ragged
from evenfeed.sql.engine import select

_COLUMNS = "impression_key", "user_id", "time", "history", "candidates", "clicks", "positions"
_NEGATIVE_WEIGHT = 0.25
# Each click gets a copy of its history, and one array holds at most 2 GB of text.
_ROWS_AT_ONCE = 2000
_COUNTS = """
    SELECT
        coalesce(sum(len(clicks)) FILTER (len(clicks) < len(candidates)), 0)::BIGINT AS samples,
        count(*) FILTER (len(clicks) = len(candidates)) AS without_negatives
    FROM impressions
"""


def draw(impressions: pa.Table, settings: Samples, seed: int, examined: Examination | None = None) -> pa.Table:
    """Draw K negatives for each click, by a hash of the seed and the click, so no other row can matter.

    They repeat only when the impression has fewer than K. But where it has positions, each is drawn on its own, in
    proportion to how much its position is looked at. So negatives lean to the top as clicks do.
    """
    shown, clicked = (pc.list_flatten(impressions[name]) for name in ("candidates", "clicks"))
    candidates, clicks = (Ragged.places(lengths(impressions[name])) for name in ("candidates", "clicks"))
    salts = entry_hashes(impressions, "clicks")
    passed_over = candidates.keep(~numbers(pc.is_in(entry_hashes(impressions, "candidates"), pa.array(salts))))
    usable = np.flatnonzero(passed_over.lengths[clicks.rows])
    row, count = clicks.rows[usable], settings.negatives

    luck = np.column_stack([mix(mix(salts[usable], seed), turn) >> np.uint64(1) for turn in range(count)]).astype(int)
    looks = (examined or Examination()).at(logged_positions(impressions, candidates))[passed_over.values]
    picked = np.where(
        numbers(impressions["positions"].is_valid())[row, None],
        _in_proportion(passed_over.with_values(np.nan_to_num(looks, nan=1)), row, luck),
        passed_over.offsets[row, None] + _distinct(passed_over.lengths[row], luck),
    )
    negatives = Ragged.from_lengths(passed_over.values[picked].ravel(), np.full(len(row), count))
    history = Ragged.places(lengths(impressions["history"])).latest(settings.history).take(row)
    return pa.table(
        {
            **{name: impressions[name].take(row) for name in ("impression_key", "user_id", "time")},
            "history": as_lists(history, pc.list_flatten(impressions["history"]).take(history.values).combine_chunks()),
            "clicked": clicked.take(usable),
            "negatives": as_lists(negatives, shown.take(negatives.values).combine_chunks()),
        }
    )


def _distinct(choices: np.ndarray, luck: np.ndarray) -> np.ndarray:
    """For each row of `luck`, pick numbers below its `choices`. None recurs until all have been picked."""
    picked, turns = np.zeros_like(luck), np.arange(luck.shape[1])
    for turn in turns:
        among_the_rest = luck[:, turn] % np.maximum(choices - turn, 1)
        skipped = np.sort(picked[:, :turn], axis=1) - turns[:turn] <= among_the_rest[:, None]
        picked[:, turn] = among_the_rest + skipped.sum(axis=1)
    return np.take_along_axis(picked, turns % choices[:, None], axis=1)


def _in_proportion(weights: Ragged, row: np.ndarray, luck: np.ndarray) -> np.ndarray:
    """For each of `luck`, pick a weight of its row. In whole numbers, the rows before cannot change the rounding."""
    before = np.r_[0, np.cumsum((weights.values * 2**20).astype(int).clip(1))]
    start, end = before[weights.offsets[row], None], before[weights.offsets[row + 1], None]
    return np.searchsorted(before, start + luck % (end - start), "right") - 1


def build_samples(workspace: Workspace, day: date) -> Sampled:
    """Write the day's samples, and renew those of the training window that late data or a setting outdated."""
    rebuild_histories(workspace, day)
    return _renew(workspace, day)


@on_snapshot
def _renew(workspace: Workspace, day: date) -> Sampled:
    gate.update(workspace, day).require()
    lake, settings = workspace.lake, workspace.settings
    for one in gate.passed_days(lake, window(day, settings.train.window_days)):
        if view_samples.days_of_views(lake, [one]):
            write, read = view_samples.write, lake.stamp("reads", histories.source_days(lake, one, settings))
        else:
            write, read = write_drawn, logs.stamp(lake, one)
        inputs = {"logs": read, "seed": settings.seed, **settings.samples.model_dump()}
        result = SAMPLES.run(lake, one, partial(write, workspace, one), inputs=inputs, outputs=[("samples", one)])
    return result


def write_drawn(workspace: Workspace, day: date) -> Sampled:
    """Write the samples of a day with labels."""
    lake, settings, examined = workspace.lake, workspace.settings, examination.measure(workspace, day)
    impressions = lake.dataset("impressions", [day])
    rows = Rows(impressions, _COLUMNS, weight=1 + settings.samples.negatives * _NEGATIVE_WEIGHT)

    def work(_: Session, piece: pa.Table) -> Tables:
        slices = (piece.slice(at, _ROWS_AT_ONCE) for at in range(0, len(piece) or 1, _ROWS_AT_ONCE))
        return {"samples": pa.concat_tables(draw(one, settings.samples, settings.seed, examined) for one in slices)}

    with (
        progress.working(f"Drawing the samples of {day}"),
        database(lake, settings.input.memory_gb) as db,
        parts(workspace, db) as pieces,
    ):
        lake.publish("samples", pieces.gathered(pieces.scan(work, rows)["samples"]), day)
    return Sampled(**select(_COUNTS, impressions=impressions).to_pylist()[0])
