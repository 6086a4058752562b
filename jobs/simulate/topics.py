"""The simulated site's sections, and the words that give each away. VADER finds all of them neutral."""

from typing import NamedTuple


class Subtopic(NamedTuple):
    category: str
    name: str
    share: float
    actors: list[str]
    subjects: list[str]


# category: (share of the catalogue, who makes its news, {subcategory: what that news is about})
_SECTIONS = {
    "news": (0.22, "mayor, senator, governor, councillor", {
        "politics": "election campaign, election debate, ballot count, senate ballot, campaign speech",
        "courts": "jury trial, court hearing, jury selection, court ruling, trial testimony",
        "world": "border treaty, embassy talks, treaty summit, embassy visit, border summit",
        "schools": "school budget, classroom sizes, school exams, teacher hiring, classroom curriculum",
    }),
    "sports": (0.20, "coach, captain, referee, athlete", {
        "football": "quarterback trade, touchdown drive, football draft, football kickoff, touchdown pass",
        "basketball": "basketball lineup, dunk contest, rebound tally, basketball tipoff, dunk replay",
        "baseball": "pitcher rotation, baseball bullpen, ninth inning, baseball dugout, pitcher contract",
        "tennis": "tennis final, racket change, tennis seeding, baseline rally, racket tiebreak",
    }),
    "finance": (0.10, "banker, investor, economist, broker", {
        "markets": "stock index, bond yields, stock listing, dividend forecast, bond auction",
        "housing": "mortgage rates, rent levels, housing permits, mortgage terms, housing supply",
        "careers": "salary survey, payroll figures, pension scheme, salary bands, pension payroll",
    }),
    "technology": (0.08, "engineer, founder, programmer, inventor", {
        "gadgets": "phone battery, laptop screen, phone camera, tablet keyboard, laptop battery",
        "software": "software update, browser code, app store, software patch, browser app",
        "space": "rocket launch, lunar orbit, satellite signal, lunar rocket, telescope orbit",
    }),
    "food": (0.07, "chef, baker, grocer, cook", {
        "recipes": "soup recipe, pasta sauce, bread recipe, oven roast, pasta soup",
        "restaurants": "diner menu, bistro opening, restaurant menu, restaurant chain, bistro brunch",
        "drinks": "coffee blend, wine harvest, cider brewery, coffee bar, wine cellar",
    }),
    "health": (0.07, "doctor, nurse, surgeon, therapist", {
        "medicine": "vaccine study, clinic screening, hospital ward, vaccine dose, hospital clinic",
        "exercise": "gym routine, yoga class, marathon workout, gym workout, yoga stretches",
        "nutrition": "protein diet, calorie labels, fibre intake, diet guidelines, calorie intake",
    }),
    "entertainment": (0.08, "actor, producer, agent, celebrity", {
        "movies": "film sequel, cinema premiere, movie trailer, film script, movie sequel",
        "music": "debut album, concert tour, guitar band, album lyrics, band concert",
        "television": "sitcom episode, series finale, television pilot, sitcom cast, television series",
    }),
    "travel": (0.06, "traveller, guide, tourist, backpacker", {
        "flights": "airline route, airport terminal, flight schedule, airline luggage, airport runway",
        "resorts": "beach hotel, island resort, hotel bookings, beach cruise, resort suites",
        "outdoors": "hiking trail, mountain campsite, canyon trail, hiking map, mountain cabin",
    }),
    "weather": (0.06, "forecaster, meteorologist, ranger, scientist", {
        "winter": "snow outlook, ice cover, frost advisory, snow ploughs, blizzard ice",
        "storms": "hurricane track, rain totals, storm surge, hurricane season, storm rain",
        "climate": "carbon emissions, glacier melt, climate model, carbon levels, climate data",
    }),
    "autos": (0.06, "driver, mechanic, dealer, automaker", {
        "cars": "electric sedan, hybrid hatchback, car mileage, sedan redesign, hybrid car",
        "trucks": "pickup truck, diesel towing, truck cab, pickup payload, diesel van",
        "racing": "speedway lap, pit crew, racing tyres, speedway circuit, racing lap",
    }),
}  # fmt: skip

SUBTOPICS = [
    Subtopic(category, name, share / len(subtopics), actors.split(", "), subjects.split(", "))
    for category, (share, actors, subtopics) in _SECTIONS.items()
    for name, subjects in subtopics.items()
]
