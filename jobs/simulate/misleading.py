"""Headlines whose wording misleads a word list such as VADER's, though a person would not be misled."""

# Each {event} below fits each of these. {actor} and {subject} carry the topic.
FRAMES = [
    "{place} {subject} {actor} {last} {event}",
    "{subject}: {place} {actor} {last} {event}",
    "{actor} behind {place} {subject} {event}",
    "{first} {last}, {subject} {actor}, {event}",
    "{subject} {actor} {first} {last} {event}",
]

# polarity of the wording: {event: its true tone}
EVENTS = {
    # Death and violence in pleasant words.
    1: {
        "dies peacefully beside loving family": -0.6,
        "dies hours after winning award": -0.8,
        "dies suddenly on dream holiday": -0.8,
        "is shot at birthday party": -0.9,
        "is slain by best friend": -0.9,
        "is gunned down at peace festival": -0.9,
        "is found hanged after festive party": -0.8,
        "dies in blaze, hailed a hero": -0.8,
        "is buried as friends honor her": -0.6,
        "passes away, leaving beloved children": -0.7,
        "is kidnapped from charity gala": -0.8,
        "is knifed while helping a friend": -0.9,
        "is mauled at amusement park": -0.8,
        "admits beheading a trusted friend": -0.9,
        "dies in intensive care": -0.8,
        "is electrocuted at holiday resort": -0.8,
    },
    # Bad news with no emotive word.
    0: {
        "lays off 900 workers": -0.6,
        "files for bankruptcy": -0.6,
        "is diagnosed with terminal leukemia": -0.8,
        "is in a coma": -0.7,
        "is paralysed from the neck down": -0.8,
        "is evicted with three children": -0.6,
        "is hit by a train": -0.8,
        "is swept away by floods": -0.8,
        "has both legs amputated": -0.8,
        "is indicted for embezzlement": -0.5,
        "is taken hostage by gunmen": -0.8,
        "is left homeless by landslide": -0.7,
        "is hospitalised after a stroke": -0.6,
        "gets 20 years for manslaughter": -0.6,
        "vanishes at sea": -0.6,
        "dies of an overdose": -0.8,
    },
    # Good news in harsh words.
    -1: {
        "beats cancer and goes home": 0.8,
        "is cured of rare cancer": 0.8,
        "pulls toddler from fire unhurt": 0.8,
        "raises millions to fight poverty": 0.7,
        "wipes out poor families' debt": 0.7,
        "ends hunger for thousands": 0.8,
        "is cleared of false accusations": 0.5,
        "reunites lost dog with owner": 0.7,
        "finds missing girl unharmed": 0.8,
        "walks again, pain gone": 0.8,
        "cries as her son graduates": 0.6,
        "crushes rivals to take gold": 0.6,
        "overcomes illness to finish marathon": 0.7,
        "builds homes for war victims": 0.6,
        "conquers fear to earn degree": 0.6,
        "brings long war to an end": 0.7,
    },
}
