"""One reader's recent clicks and current list."""

from typing import Any

from evenfeed.jobs.config.workspace import ONE_DAY, Workspace, on_snapshot
from evenfeed.jobs.data.catalogue import without_markup
from evenfeed.jobs.data.published import current_night
from evenfeed.jobs.ranking import pool
from evenfeed.lake.errors import EvenfeedError
from evenfeed.sql.engine import select

_RECENT_CLICKS = 10


@on_snapshot
def look_up(workspace: Workspace, user: str) -> dict[str, Any]:
    """Find a reader's clicks and list. One whom the last night did not see has the fallback list, and `known` false."""
    lake = workspace.lake
    night = current_night(workspace)
    if not night:
        raise EvenfeedError("No lists have been published yet. Run `evenfeed run`.")
    day = night + ONE_DAY
    reader = select("SELECT * FROM t WHERE user_id = $user", t=lake.dataset("readers", [night]), user=user).to_pylist()
    if reader:
        own = lake.dataset("recommendations", [day])
        listed = select("FROM t WHERE user_id = $user ORDER BY rank", t=own, user=user)
    else:
        listed = pool.fallback_list(lake, night, workspace.settings.lists.k)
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
        "model_version": places[0]["model_version"] if places else None,
        "simulated": any(articles["simulated"].to_pylist()),
        "mood": reader[0]["mood"] if reader else None,
        "history": [row | texts.get(row["news_id"], unknown) for row in history],
        "list": [row | texts.get(row["news_id"], unknown) for row in places],
    }
