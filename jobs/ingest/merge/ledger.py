"""The account of an ingest: what became of each line."""

from collections import Counter, defaultdict
from datetime import date
from typing import Any

import pyarrow as pa

from evenfeed.jobs.data.forgotten_ids import FORGOTTEN
from evenfeed.jobs.ingest.formats import staging
from evenfeed.jobs.ingest.formats.staging import Delivery
from evenfeed.lake.schemas import COUNT, DATE, TEXT

Row = dict[str, Any]

NO_LINES: Row = {"day": None} | dict.fromkeys(("lines", "stored", "duplicates", "repeats", "rejected", "forgotten"), 0)
"""The day and the counts in a row of `deliveries` that only records a further path of the same content."""
REFUSALS = pa.schema({"delivery": TEXT, "line": COUNT, "day": DATE, "reason": TEXT})
"""A null reason stands for the fault that the line was staged with."""


def has_usable_lines(row: Row) -> bool:
    return row["lines"] > row["rejected"]


class Ledger:
    def __init__(self, new: list[Delivery], sequence: dict[str, int], retracted: set[str]) -> None:
        """Open an account of the `new` files. `sequence` orders all deliveries, and the `retracted` ones go."""
        self.new, self.sequence = new, sequence
        self.sequences = pa.table([[*sequence], [*sequence.values()]], pa.schema({"delivery": TEXT, "sequence": COUNT}))
        self.retracted = pa.table({"delivery": pa.array(retracted, TEXT)})
        self._counts: dict[tuple[str, date | None], Counter[str]] = defaultdict(Counter)
        self.refused = REFUSALS.empty_table()

    def count(self, tallies: pa.Table) -> None:
        """Add up rows of `delivery`, `day`, `verdict` (stored, duplicate or repeat) and a number of `lines`."""
        for row in tallies.to_pylist():
            self._counts[row["delivery"], row["day"]][row["verdict"]] += row["lines"]

    def refuse(self, lines: pa.Table) -> None:
        self.refused = pa.concat_tables([self.refused, lines.select(REFUSALS.names).cast(REFUSALS)])

    def days(self, delivery: str) -> list[date]:
        return sorted(day for key, day in self._counts if key == delivery and day)

    def rows(self) -> list[Row]:
        """Rows of `deliveries`, one for each file and day. Lines with no usable day have a row of their own."""
        counts = defaultdict(Counter, {key: Counter(count) for key, count in self._counts.items()})
        by_id, logged = {one.id: one for one in self.new}, {day for _, day in self._counts}
        for row in self.refused.group_by(["delivery", "day", "reason"]).aggregate([("line", "count")]).to_pylist():
            delivery, day = by_id[row["delivery"]], row["day"] if row["day"] in logged else None
            if not day and staging.family(delivery.kind) != "news" and not self.days(delivery.id):
                day = delivery.source.named_day
            counts[delivery.id, day]["forgotten" if row["reason"] == FORGOTTEN else "rejected"] += row["line_count"]
        in_order = sorted(counts.items(), key=lambda item: (self.sequence[item[0][0]], str(item[0][1])))
        return [
            {
                "delivery": key,
                "sequence": self.sequence[key],
                "source": str(by_id[key].source),
                "kind": by_id[key].kind,
                "day": day,
                "lines": count.total(),
                "stored": count["stored"],
                "duplicates": count["duplicate"] + count["repeat"],
                "repeats": count["repeat"],
                "rejected": count["rejected"] + count["forgotten"],
                "forgotten": count["forgotten"],
            }
            for (key, day), count in in_order
        ]
