"""English words that mark a story of death, violence or abuse, however gently its headline is put.

A false alarm only keeps an article where it stands, so the list errs on that side.
"""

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
"""
_GRIM = re.compile(rf"\b({'|'.join(_WORDS.split())})\b", re.IGNORECASE)


def has_grim_word(title: str) -> bool:
    return bool(_GRIM.search(title))
