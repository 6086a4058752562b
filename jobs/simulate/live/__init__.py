"""A simulated site that shows a ranker's lists, and logs what its readers do with them. See docs/simulator.md."""

from evenfeed.jobs.simulate.live.logs import Period, Tally, write_period
from evenfeed.jobs.simulate.live.plan import SiteConfig
from evenfeed.jobs.simulate.live.rankers import editors, most_read, perfect_knowledge
from evenfeed.jobs.simulate.live.site import LiveSite, Ranker

__all__ = [
    "LiveSite",
    "Period",
    "Ranker",
    "SiteConfig",
    "Tally",
    "editors",
    "most_read",
    "perfect_knowledge",
    "write_period",
]
