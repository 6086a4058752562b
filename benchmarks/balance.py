"""What balancing does by people's ratings of the headlines, on a simulated site whose readers follow those ratings.

python -m benchmarks.balance RATED_FOLDER --home DIR --budget 0.02 0.05 0.2
"""

import argparse
from datetime import timedelta
from pathlib import Path
from typing import Any

import pyarrow as pa

from benchmarks import rated, rated_site
from evenfeed.cli import pipeline
from evenfeed.cli.output import show
from evenfeed.jobs.config.workspace import ONE_DAY, Workspace
from evenfeed.sql.engine import select
from evenfeed.sql.views import query

NIGHT = rated_site.START + timedelta(days=rated_site.DAYS - 1)
# A reader is dark or cheerful if the mean rating of what they read is this far from 0.
MOOD = 0.1

_RATED_PLACES = """
    WITH moods AS (
        SELECT user_id, any_value(mood) AS mood, avg(rating) AS rated_mood
        FROM (SELECT user_id, mood, unnest(history) AS news_id FROM readers) JOIN ratings USING (news_id)
        GROUP BY user_id
    )
    SELECT user_id, rating, (rating <= $dark)::INT AS dark, rank <= $k AS served, rank_before <= $k AS unbalanced,
        rank < rank_before AS moved_up, mood, rated_mood
    FROM places JOIN ratings USING (news_id) LEFT JOIN moods USING (user_id)
"""
_READERS = {"all": "true", "dark": f"rated_mood <= -{MOOD}", "cheerful": f"rated_mood >= {MOOD}"}
_LIFTS = {"Lifted into the list": "served AND NOT unbalanced", "Moved up in or into the list": "served AND moved_up"}

Figures = dict[str, float | None]


def figures(site: Workspace, ratings: pa.Table) -> Figures:
    """The figures of the last night's lists as they are now published. None where there is nothing to average."""
    places = _rated_places(site, ratings)

    def mean(value: str, where: str) -> float | None:
        return _one(select(f"SELECT avg({value}) FROM places WHERE {where}", places=places))

    def count(what: str, where: str) -> int:
        return _one(select(f"SELECT count({what}) FROM places WHERE {where}", places=places))

    tones = query(site.lake, "SELECT news_id, tone FROM tones")
    correlation = "SELECT corr(tone, rating) FROM tones JOIN ratings USING (news_id)"
    found: Figures = {
        "Correlation of tone with the ratings": _one(select(correlation, tones=tones, ratings=ratings)),
        "Mean relevance loss": _reported(site, "relevance_loss", "served", "all"),
    }
    for group, member in _READERS.items():
        found[f"Readers, {group}"] = count("DISTINCT user_id", member)
        for lift, lifted in _LIFTS.items():
            found[f"{lift}, {group} readers: places"] = count("*", f"{member} AND {lifted}")
            found[f"{lift}, {group} readers: share rated dark"] = mean("dark", f"{member} AND {lifted}")

    rankers = ("unbalanced", "served")
    for name, value, member in [
        ("Dark readers, minus the mean rating", "-rating", _READERS["dark"]),
        ("Dark readers, share rated dark", "dark", _READERS["dark"]),
        ("Cheerful readers, share rated dark", "dark", _READERS["cheerful"]),
        ("Negative segment, share rated dark", "dark", "mood < 0"),
    ]:
        found |= _change(name, *(mean(value, f"{member} AND {ranker}") for ranker in rankers))
    claims = (_reported(site, "dark_share", ranker, "negative") for ranker in rankers)
    return found | _change("Negative segment, the report's dark share", *claims)


def _rated_places(site: Workspace, ratings: pa.Table) -> pa.Table:
    """Each place of the lists and their spares, with its article's rating and its reader's mood."""
    columns = ["user_id", "news_id", "rank", "rank_before"]
    places = [site.lake.read(table, [NIGHT + ONE_DAY]).select(columns) for table in ("recommendations", "spares")]
    tables = {"places": pa.concat_tables(places), "readers": site.lake.read("readers", [NIGHT]), "ratings": ratings}
    return select(_RATED_PLACES, **tables, dark=rated.DARK, k=site.settings.lists.k)


def _reported(site: Workspace, metric: str, ranker: str, segment: str) -> float | None:
    sql = """SELECT any_value(value) FROM list_metrics
        WHERE day = $day AND metric = $metric AND ranker = $ranker AND segment = $segment"""
    return _one(query(site.lake, sql, {"day": NIGHT + ONE_DAY, "metric": metric, "ranker": ranker, "segment": segment}))


def _change(name: str, before: float | None, after: float | None) -> Figures:
    less = 1 - after / before if before and after is not None else None
    return {f"{name}: before": before, f"{name}: after": after, f"{name}: less by": less}


def _one(table: pa.Table) -> Any:
    return table[0][0].as_py()


def main() -> None:
    sets = {
        "semeval": lambda: rated.semeval(given.folder),
        "semeval-es": lambda: rated.semeval_spanish(given.folder),
        "gne": lambda: rated.gne(given.folder, given.half),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the rated files")
    parser.add_argument("--home", type=Path, required=True, help="a workspace for these headlines and this seed")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--budget", type=float, nargs="+", default=[0.02, 0.05, 0.2])
    parser.add_argument("--headlines", choices=sets, default="semeval")
    parser.add_argument("--half", choices=rated.HALVES, default="choose", help="of gne")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()

    headlines = sets[given.headlines]()
    ratings = pa.table({"news_id": rated_site.news_ids(headlines), "rating": headlines.ratings})
    pipeline.run(rated_site.write_logs(headlines, given.home / "logs", given.seed), NIGHT, given.home, given.set)
    found = []
    for budget in given.budget:
        overrides = [*given.set, f"balance.budget={budget}"]
        pipeline.score(NIGHT, given.home, overrides)
        pipeline.report(NIGHT, given.home, overrides)
        found.append(figures(Workspace.open(given.home, overrides), ratings))
    show(
        ["figure", *(f"budget {budget}" for budget in given.budget)],
        ([name, *(one[name] and round(one[name], 3) for one in found)] for name in found[0]),
    )


if __name__ == "__main__":
    main()
