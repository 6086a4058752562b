"""English words that mark a story of death, violence or abuse, however gently its headline is put.

A false alarm keeps an article from moving up and darkens its tone a little. A miss is worse, so the list errs that way.
"""

import functools
import re

_WORDS = r"""
    dead deadl(y|iest) deaths? dies? died dying fatal\w* kill\w* murder\w* homicides? manslaughter slain slayings?
    massacre\w* genocid\w* assassinat\w* execut(ed|ions?) beheaded suicid\w* overdos\w* drown\w* perish\w* lynch(ed|ing)
    corpses? bod(y|ies)\s+(found|recovered|pulled|discovered|identified|of) remains\s+(found|identified|of|recovered)
    funerals? obituar\w* memorials? vigils? mourn\w* griev(e|es|ed|ing) grief widow\w* posthumous\w* condolences?
    burials? buried coffins? caskets? autops\w* coroners? inquests? hospice stillb\w* miscarriages?
    terminal(ly)?\s+ill\w*
    pass(es|ed|ing)\s+away passing\s+of laid\s+to\s+rest rest\s+in\s+peace r\.?i\.?p remember(ed|ing|s) tributes?
    in\s+(loving\s+)?memory (the|her|his|their|honou?rs?|of|for)\s+late(?![-\s]+(night|show|in|stage)) fallen
    (los(es?|t|ing)|takes?|took|claims?|claimed|ends?|ended)\s+(\w+\s+){0,2}(life|lives)
    los(es?|t)\s+(\w+\s+){0,2}(battle|fight)\s+(with|against|to) (final|last)\s+(wish\w*|goodbye|farewell|respects)
    casualt\w* victims? traged\w* tragic\w* life\s+support critical\s+condition
    shootings? shooters? shootout gun(man|men|fire|shots?|point|ned) shot(?!\s+(at|clock|put)\b) stab(s|bed|bings?)?
    assault\w* attack(s|ed|ers?)? beaten\s+(up|by|to) beatings? strangl\w* tortur\w* violen(ce|t\w*) brutal\w* wounded
    bomb(s|ed|ers?|ings?)? airstrikes? (air|drone|missile)\s+strikes? shelling terror\w* ambush\w* riots? wars? mauled
    hostages? kidnap\w* abduct\w* traffick\w* hit[-\s]and[-\s]run
    abus(e|es|ed|er|ers|ing|ive) rap(e|es|ed|ing|ists?) molest\w* pa?edophil\w* harass\w* grop(ed|ing) bull(ied|ying)
    sex(ual)?\s+(misconduct|offen\w+|crimes?|predators?) child\s+(porn\w*|neglect|sex) cruelty hazing
    deceased eulog\w* bereave\w* electrocut\w* suffocat\w* dismember\w* euthani[sz]\w* slaughter(s|ed)? holocaust
    shots\s+fired (police|cops?|officers?|deput(y|ies)|m[ae]n|wom[ae]n|teens?|suspects?)\s+shoots? gunfights? machetes?
    attacking carjack\w* armed\s+robber\w* hate\s+crimes? (aggravated|domestic|felony)\s+battery
    sexual(ly)?\s+(battery|contact|exploit\w+) (human|skeletal)\s+remains
    open(s|ed)?\s+fire knifed poison(ed|ings?) succumb\w* hanged no\s+survivors groom(ed|ing)\s+(boys?|girls?|child\w*)
    g[ai]ves?\s+(his|her|their)\s+li(fe|ves) celebration\s+of\s+life gone\s+too\s+soon rest\s+easy bids?\s+farewell
"""
# Names and figures of speech, in which those words mean no harm.
_HARMLESS = r"""
    (star|trade|tariff|price|bidding|streaming|culture)\s+wars? tug[-\s]of[-\s]war die[-\s]hards? to\s+die\s+for
    (walking|grateful)\s+dead dead[-\s](heat|end|last) death\s+valley killer\s+whales? (flu|long|big|mug)\s+shot
    memorial\s+(stadium|coliseum|hospital) body\s+of\s+(work|water)
"""
# Everyday words in German or Dutch, such as "the" and "was". The rest, such as "massacre", are grim in any language.
_FALSE_FRIENDS = "dies? war stab"


def _any_of(patterns: str) -> re.Pattern[str]:
    return re.compile(rf"\b({'|'.join(patterns.split())})\b", re.IGNORECASE)


_GRIM = _any_of(_WORDS)
_IGNORED_IN_ENGLISH, _IGNORED_ELSEWHERE = _any_of(_HARMLESS), _any_of(f"{_HARMLESS} {_FALSE_FRIENDS}")


@functools.lru_cache(maxsize=500_000)  # a night asks about each title several times
def has_grim_word(title: str, english: bool = True) -> bool:
    ignored = _IGNORED_IN_ENGLISH if english else _IGNORED_ELSEWHERE
    return bool(_GRIM.search(title) and _GRIM.search(ignored.sub("_", title)))
