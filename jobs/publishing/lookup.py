"""One reader's recent clicks and current list."""

from typing import Any

import pyarrow.dataset as ds

from evenfeed.jobs.config.workspace import ONE_DAY, Workspace, on_snapshot
from evenfeed.jobs.data.catalogue import without_markup
from evenfeed.jobs.data.published import current_edition
from evenfeed.jobs.ranking import pool
from evenfeed.lake.errors import EvenfeedError
from evenfeed.sql.engine import select

_RECENT_CLICKS = 10


@on_snapshot
def look_up(workspace: Workspace, user: str) -> dict[str, Any]:
    """Find a reader's clicks and list. One whom the last night did not see has the fallback list, and `known` false."""
    lake = workspace.lake
    if not (edition := current_edition(workspace)):
        raise EvenfeedError("No lists have been published yet. Run `evenfeed run`.")
    day, theirs = edition.night + ONE_DAY, ds.field("user_id") == user
    reader = [row for rows in edition.readers(lake) for row in rows.to_table(filter=theirs).to_pylist()][-1:]
    if reader:
        listed = edition.places(lake)[0].to_table(filter=theirs & (ds.field("rank") <= edition.k)).sort_by("rank")
    else:
        listed = pool.fallback_list(edition.pool(lake), edition.k)
    places = listed.select(["rank", "rank_before", "news_id", "score", "model_version"]).to_pylist()
    history = [{"news_id": news_id} for news_id in reader[0]["history"][::-1][:_RECENT_CLICKS]] if reader else []
    stored = select(
        "FROM articles LEFT JOIN tones USING (news_id) WHERE list_contains($ids, news_id)",
        articles=lake.dataset("articles"),
        tones=lake.dataset("tones"),
        ids=[row["news_id"] for row in history + places],
    )
    articles = without_markup(stored).select(["news_id", "title", "category", "sentiment", "tone", "simulated"])
    texts = {row["news_id"]: row for row in articles.drop_columns("simulated").to_pylist()}
    unknown = dict.fromkeys(["title", "category", "sentiment", "tone"])
    return {
        "user_id": user,
        "known": bool(reader),
        "day": day,
        "as_of": edition.refreshed_at or workspace.end_of(edition.night),
        "model_version": places[0]["model_version"] if places else None,
        "simulated": any(articles["simulated"].to_pylist()),
        "mood": reader[0]["mood"] if reader else None,
        "history": [row | texts.get(row["news_id"], unknown) for row in history],
        "list": [row | texts.get(row["news_id"], unknown) for row in places],
    }
