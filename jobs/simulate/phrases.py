"""Headline templates, the words that set a tone, and the syllables of invented names."""


def _phrases(text: str) -> list[str]:
    return [phrase.strip() for phrase in text.split(",")]


# {verb}, {adjective} and {tail} may carry tone; {actor} and {subject} carry the topic.
TEMPLATES = [
    "{place} {actor} {verb} {subject} {tail}",
    "{first} {last} {verb} {adjective} {subject}",
    "{actor} {first} {last} {verb} {adjective} {subject} in {place}",
    "{place} {actor} {last} {verb} {subject} {tail}",
    "Why {actor} {first} {last} {verb} the {adjective} {subject}",
    "{subject}: {actor} {last} {verb} {adjective} {other} in {place}",
    "{count} things to know as {place} {actor} {last} {verb} {adjective} {subject}",
    "{actor} {first} {last} {verb} {subject} and {other} {tail}",
    "Inside the {adjective} {subject} that {place} {actor} {first} {last} {verb}",
    "{place} {subject}: {actor} {first} {last} {verb} {adjective} {other} {tail}",
    "What comes next for the {subject} as {actor} {last} {verb} {adjective} {other} {tail}",
    "{actor} {last} {verb} {adjective} {subject} {tail}",
]

# slot: {polarity: phrases}
TONED = {
    "verb": {
        -1: _phrases("""blames, criticizes, condemns, rejects, fears, attacks, regrets, doubts, mocks,
            abandons, threatens, resents, protests, disputes, dreads"""),
        0: _phrases("""reviews, outlines, discusses, examines, describes, revisits, explains, tracks,
            previews, questions, studies, weighs, presents, details, follows, unveils, assesses"""),
        1: _phrases("""praises, welcomes, celebrates, applauds, supports, loves, admires, enjoys,
            approves, improves, trusts, honors, cheers, rescues, favors"""),
    },
    "adjective": {
        -1: _phrases("""disastrous, troubled, failed, dangerous, bitter, chaotic, awful, weak, grim, risky,
            painful, alarming, poor, disappointing, messy, tragic"""),
        0: _phrases("""new, latest, annual, revised, local, regional, upcoming, planned, second, recent,
            national, early, proposed, weekly, current, seasonal, unusual, familiar"""),
        1: _phrases("""brilliant, successful, popular, strong, promising, excellent, inspiring, smart,
            generous, impressive, hopeful, delightful, bold, superb, charming, safe"""),
    },
    "tail": {
        -1: _phrases("""amid growing anger, after a week of chaos, as the crisis deepens, amid fraud claims,
            after heavy losses, as worries mount, amid scandal, after a costly mistake, as panic spreads,
            after fresh complaints"""),
        0: _phrases("""ahead of the weekend, for the first time, after months of talks, this week,
            in a rare interview, before the deadline, as the year ends, at a town meeting, once again,
            in an open letter, after a long wait, according to a report, as crowds gather"""),
        1: _phrases("""amid rising hopes, after a surprise win, as optimism spreads, to warm applause,
            in a proud moment, after a year of success, as confidence returns, with a smile,
            after good news, to the joy of many"""),
    },
}

NAME_STARTS = _phrases("""Al, Ar, Bal, Bel, Bor, Bran, Cal, Cor, Dal, Del, Dor, Dun, El, Es, Fal, Fen, Gal,
    Gar, Hal, Hol, Il, Is, Jar, Jor, Kal, Kel, Kor, Lan, Lor, Lun, Mal, Mer, Mor, Nal, Nor, Ol, Or, Pal,
    Pel, Quin, Ral, Ren, Ros, Sal, Sel, Tal, Tor, Tul, Ul, Val, Ver, Vor, Wen, Wil, Yar, Yor, Zal, Zen""")
NAME_MIDDLES = _phrases("""a, e, i, o, u, ba, be, da, de, di, do, ga, ka, ki, la, le, li, lo, ma, me, mi, na,
    ne, ni, ra, ri, ro, sa, ta, te, va, vi""")
NAME_ENDS = _phrases("""bry, beck, bin, cott, dal, dor, drin, fen, gard, holt, keth, kin, lan, leth, lin,
    mar, mek, mond, mund, nel, nor, pell, quist, rath, ren, rik, ros, sel, sk, stad, tan, the, tov, vale,
    ven, vik, wen, wick, zan, zo""")
