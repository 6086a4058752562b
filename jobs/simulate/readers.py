"""The readers: what each likes, and on which days each comes."""

from dataclasses import dataclass

import numpy as np

from evenfeed.jobs.simulate.catalogue import CATEGORY_OF, SUBTOPIC_SHARES

# Interests are in logits: what they add to the log-odds that an article is the one clicked.
# The last lasting interest is the quiet one, which leaves no trace in the history that a reader starts with.
LASTING_PULLS = (4.4, 3.6, 3.2)
PASSING_PULL = 3.0
# The part of an interest in a subtopic that extends to the rest of its category.
CATEGORY_SPILL = 0.6
DAILY_DRIFT = 0.3
# Logits per unit of true tone. The negative mean is the general pull towards bad news.
TONE_MEAN = -0.6
TONE_SPREAD = 1.5
ACTIVITY_SPREAD = 1.0
LATE_ARRIVALS = 0.25

# [subtopic liked, subtopic of the article]
_KINSHIP = np.maximum(np.eye(len(CATEGORY_OF)), CATEGORY_SPILL * np.equal.outer(CATEGORY_OF, CATEGORY_OF))


@dataclass
class Audience:
    lasting: np.ndarray  # [readers, len(LASTING_PULLS)] subtopics
    passing: np.ndarray  # [readers] the subtopic of the moment
    tone: np.ndarray  # [readers]

    def interest(self, who: np.ndarray) -> np.ndarray:
        """The strongest pull that each subtopic has on each of these readers, as [len(who), subtopics]."""
        interest = PASSING_PULL * _KINSHIP[self.passing[who]]
        for liked, pull in zip(self.lasting[who].T, LASTING_PULLS, strict=True):
            np.maximum(interest, pull * _KINSHIP[liked], out=interest)
        return interest

    def drift(self, rng: np.random.Generator) -> None:
        """Move some readers on to another passing interest, as happens overnight."""
        moving = np.flatnonzero(rng.random(len(self.passing)) < DAILY_DRIFT)
        self.passing[moving] = _draw_subtopics(len(moving), rng)


def make_readers(count: int, rng: np.random.Generator) -> Audience:
    return Audience(
        lasting=_draw_subtopics(count * len(LASTING_PULLS), rng).reshape(count, -1),
        passing=_draw_subtopics(count, rng),
        tone=rng.normal(TONE_MEAN, TONE_SPREAD, count),
    )


def plan_visits(readers: int, impressions: int, days: int, rng: np.random.Generator) -> list[np.ndarray]:
    """The reader of every impression, day by day. Everyone comes at least once, and the days are as busy."""
    activity = rng.lognormal(0, ACTIVITY_SPREAD, readers)
    arrival = np.where(rng.random(readers) < LATE_ARRIVALS, rng.random(readers), 0)
    activity *= 1 - arrival
    visits = 1 + rng.multinomial(impressions - readers, activity / activity.sum())
    who = np.repeat(np.arange(readers), visits)
    in_order = who[np.argsort(rng.uniform(arrival[who], 1))]
    return [rng.permutation(day) for day in np.array_split(in_order, days)]


def _draw_subtopics(count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.choice(len(SUBTOPIC_SHARES), count, p=SUBTOPIC_SHARES)
