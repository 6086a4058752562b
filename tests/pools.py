"""The pool that a night would choose, without the rest of the night."""

from evenfeed.jobs.config.workspace import ONE_DAY
from evenfeed.jobs.ranking import pool_choice
from evenfeed.jobs.ranking.policy import Policy


def pool_of(workspace, night):
    """The ids, in the order of the fallback list."""
    midnight, nobody = workspace.end_of(night), workspace.lake.read("readers", [])
    policy = Policy.as_of(workspace, midnight, None)
    articles = pool_choice.articles_of(workspace, night + ONE_DAY, night, night)
    policy = policy.with_articles(workspace, pool_choice.needed(policy, articles, midnight, nobody))
    return pool_choice.choose(policy, midnight)["news_id"].to_pylist()
