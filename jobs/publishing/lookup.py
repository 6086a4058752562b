"""One reader's recent clicks and current list."""

from typing import Any

from evenfeed.jobs.config.workspace import ONE_DAY, Workspace, on_snapshot
from evenfeed.jobs.data.published import current_night
from evenfeed.lake.errors import EvenfeedError
from evenfeed.sql.engine import select

_RECENT_CLICKS = 10


@on_snapshot
def look_up(workspace: Workspace, user: str) -> dict[str, Any]:
    """A reader whom the last night did not see gets the fallback list, with `known` false."""
    lake = workspace.lake
    night = current_night(workspace)
    if not night:
        raise EvenfeedError("No lists have been published yet. Run `evenfeed run`.")
    day = night + ONE_DAY
    reader = select("SELECT * FROM t WHERE user_id = $user", t=lake.dataset("readers", [night]), user=user).to_pylist()
    if reader:
        places = select(
            "SELECT rank, rank_before, news_id, score, model_version FROM t WHERE user_id = $user ORDER BY rank",
            t=lake.dataset("recommendations", [day]),
            user=user,
        ).to_pylist()
    else:
        places = select(
            """SELECT fallback_rank AS rank, rank AS rank_before, news_id, popularity AS score,
            'fallback' AS model_version FROM t WHERE rank <= $k ORDER BY rank""",
            t=lake.dataset("pool", [night]),
            k=workspace.settings.lists.k,
        ).to_pylist()
    history = [{"news_id": news_id} for news_id in reader[0]["history"][::-1][:_RECENT_CLICKS]] if reader else []
    articles = select(
        "SELECT news_id, title, category, sentiment, simulated FROM t WHERE list_contains($ids, news_id)",
        t=lake.dataset("articles"),
        ids=[row["news_id"] for row in history + places],
    )
    texts = {row["news_id"]: row for row in articles.drop_columns("simulated").to_pylist()}
    unknown = dict.fromkeys(["title", "category", "sentiment"])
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
