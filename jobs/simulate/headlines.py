"""Headlines whose words reveal their subtopic, and the true tone of each."""

import functools
import random
import re
from collections.abc import Iterator
from string import Formatter

from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

from evenfeed.jobs.simulate.misleading import EVENTS, FRAMES
from evenfeed.jobs.simulate.phrases import NAME_ENDS, NAME_MIDDLES, NAME_STARTS, TEMPLATES, TONED
from evenfeed.jobs.simulate.topics import SUBTOPICS, Subtopic

# Negative, neutral and positive wording, in MIND's proportions.
POLARITY_SHARES = {-1: 0.355, 0: 0.39, 1: 0.255}
# The share of each wording that misleads. It sets how well VADER agrees with the true tone: about as well as it agrees
# with people's ratings of real headlines.
MISLEADING_SHARES = {-1: 0.11, 0: 0.18, 1: 0.15}
# One slot of a toned headline always carries the tone; each of the others does with this chance.
EXTRA_TONE = 0.12
# The first ranks of the Zipf curve are skipped, so that no name turns up in every tenth headline.
NAME_RANK_OFFSET = 80

_MIDDLES = ["", *NAME_MIDDLES]
_NAME_COUNT = len(NAME_STARTS) * len(NAME_ENDS) * len(_MIDDLES)
_TONED_SLOTS = {
    template: [slot for _, slot, _, _ in Formatter().parse(template) if slot in TONED] for template in TEMPLATES
}
_EVENT_TONES = {event: tone for events in EVENTS.values() for event, tone in events.items()}
_EVENT = re.compile("|".join(map(re.escape, _EVENT_TONES)))
_vader = functools.cache(SentimentIntensityAnalyzer)


def true_tone(title: str) -> float:
    """The tone of a simulated headline that simulated readers respond to, from -1 to 1.

    A misleading headline has the tone of its event. Any other means what it says, and has VADER's compound score.
    """
    event = _EVENT.search(title)
    return _EVENT_TONES[event[0]] if event else _vader().polarity_scores(title)["compound"]


def write_headlines(subtopics: list[int], seed: int) -> Iterator[str]:
    """One headline for each index into `SUBTOPICS`."""
    rng = random.Random(seed)
    polarities = rng.choices(list(POLARITY_SHARES), list(POLARITY_SHARES.values()), k=len(subtopics))
    for subtopic, polarity in zip(subtopics, polarities, strict=True):
        write = misleading_headline if rng.random() < MISLEADING_SHARES[polarity] else headline
        yield write(SUBTOPICS[subtopic], polarity, rng)


def headline(subtopic: Subtopic, polarity: int, rng: random.Random) -> str:
    template = rng.choice(TEMPLATES)
    slots = _TONED_SLOTS[template]
    carrier = rng.choice(slots)
    toned = {
        slot: rng.choice(TONED[slot][polarity if slot == carrier or rng.random() < EXTRA_TONE else 0]) for slot in slots
    }
    return _fill(template, subtopic, toned, rng)


def misleading_headline(subtopic: Subtopic, polarity: int, rng: random.Random) -> str:
    """A headline whose wording has this polarity, and whose story does not."""
    return _fill(rng.choice(FRAMES), subtopic, {"event": rng.choice(list(EVENTS[polarity]))}, rng)


def _fill(template: str, subtopic: Subtopic, toned: dict[str, str], rng: random.Random) -> str:
    subject, other = rng.sample(subtopic.subjects, 2)
    text = template.format(
        actor=rng.choice(subtopic.actors),
        subject=subject,
        other=other,
        first=_name(rng),
        last=_name(rng),
        place=_name(rng),
        count=rng.randint(3, 25),
        **toned,
    )
    return text[0].upper() + text[1:]


def _name(rng: random.Random) -> str:
    """A name of Zipf-distributed rank, short ones first. Rare names make the vocabulary keep growing."""
    rank = int(NAME_RANK_OFFSET * ((1 + _NAME_COUNT / NAME_RANK_OFFSET) ** rng.random() - 1))
    rest, start = divmod(rank, len(NAME_STARTS))
    middle, end = divmod(rest, len(NAME_ENDS))
    # Adding `start` keeps the commonest names from all rhyming.
    return NAME_STARTS[start] + _MIDDLES[middle] + NAME_ENDS[(end + start) % len(NAME_ENDS)]
