"""For each article of a day: when it was first shown, and how often and to how many readers."""

from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenfeed.jobs.data.arrays import codes, lengths, numbers
from evenfeed.lake.store import Lake


def write(lake: Lake, day: date) -> None:
    """Write the day's `exposures`. Ids are read as numbers, so each candidate takes about 20 bytes of memory."""
    impressions = lake.read("impressions", [day], ["user_id", "time", "clicks"])
    if not len(impressions):
        lake.drop("exposures", day)
        return
    candidates = lake.read_coded("impressions", day, "candidates")
    entries = pc.list_flatten(candidates).combine_chunks()
    ids, shown, sizes = entries.dictionary, numbers(entries.indices), lengths(candidates)
    clicked = numbers(pc.index_in(pc.list_flatten(impressions["clicks"]), ids))
    reader, labelled = codes(impressions["user_id"]), numbers(impressions["clicks"].is_valid())

    def count(articles: np.ndarray) -> np.ndarray:
        return np.bincount(articles, minlength=len(ids))

    def repeats(articles: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Count each article's repeats to one reader, which only readers with several labelled impressions have."""
        returning = labelled & (np.bincount(reader, weights=labelled) > 1)[reader]
        pairs = np.repeat(reader[returning] << 32, sizes[returning]) | articles[np.repeat(returning, sizes)]
        pairs.sort()
        return count(pairs[1:][pairs[1:] == pairs[:-1]] & 0xFFFFFFFF)

    first = np.full(len(ids), np.iinfo(np.int64).max)
    np.minimum.at(first, shown, np.repeat(numbers(impressions["time"].cast(pa.int64())), sizes))
    with_label, clicks = count(shown[np.repeat(labelled, sizes)]), count(clicked)
    columns = {
        "news_id": ids,
        "first_shown_at": first,
        "shown": count(shown),
        "labelled": with_label,
        "clicks": clicks,
        "readers": with_label - repeats(shown, sizes),
        "clickers": clicks - repeats(clicked, lengths(impressions["clicks"])),
    }
    lake.write("exposures", pa.table(columns).filter(columns["shown"] > 0).sort_by("news_id"), day)


def has_labels(lake: Lake, days: list[date]) -> bool:
    return bool(pc.max(lake.read("exposures", days, ["labelled"])["labelled"]).as_py())
