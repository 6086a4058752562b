"""What enters the pool of a site that gives no `published_at`, and what may move an article up in it."""

import random

import pytest
from pools import pool_of
from support import DAYS, FLAGS, cli, rows, write

from evenfeed.jobs.ingest.job import ingest
from evenfeed.jobs.quality import gate
from evenfeed.jobs.ranking import popularity
from evenfeed.jobs.schedule import calendar
from evenfeed.lake.errors import EvenfeedError

EVENTS = "impression_id,user_id,time,news_id,clicked"


def articles(ids):
    return ["news_id,title", *(f"{one},The council opens park {one}" for one in ids)]


def own_lists(day, readers=40):
    """Only the articles that the site began with are ever shown."""
    shown = [(user, (user + place) % 20, place) for user in range(readers) for place in range(5)]
    return [EVENTS, *(f"{day}{user},U{user},{day} 09:00,old{n},{int(place == 0)}" for user, n, place in shown)]


def pooled(site, night):
    found = pool_of(site, night)
    return {news_id.rstrip("0123456789") for news_id in found}, len(found)


def test_a_delivery_admits_new_articles_but_not_a_back_catalogue(workspace, tmp_path, spark):
    deliveries = [("old", 20), ("monday", 40), ("tuesday", 40), ("archive", 150)]
    for day, (name, count) in zip(DAYS, deliveries, strict=False):
        write(tmp_path / f"in/{day}/events.csv", own_lists(day))
        write(tmp_path / f"in/{day}/articles.csv", articles(f"{name}{n}" for n in range(count)))
    write(tmp_path / f"in/{DAYS[0]}/more-articles.csv", articles(f"unseen{n}" for n in range(30)))
    write(tmp_path / "in/views.csv", ["user_id,time,news_id", f"U1,{DAYS[3]} 10:00,archive1"])
    ingest(workspace, [tmp_path / "in"])
    assert [pooled(workspace, day) for day in DAYS[:4]] == [
        ({"old"}, 20),
        ({"old", "monday"}, 60),
        ({"monday", "tuesday"}, 80),
        ({"tuesday"}, 40),
    ]


def test_sudden_reading_admits_an_article_and_stray_views_of_old_ones_do_not(workspace, tmp_path, spark):
    rng, ids = (
        random.Random(0),
        [f"{kind}{n}" for kind, count in (("old", 20), ("new", 10), ("archive", 300)) for n in range(count)],
    )
    views = [f"V{rng.randrange(99)},{rng.choice(DAYS)} {rng.randrange(24):02}:00,archive{n % 300}" for n in range(600)]
    views += [f"V{user},{DAYS[4]} {10 + user}:00,new{n}" for n in range(10) for user in range(5)]
    write(tmp_path / "in/views.csv", ["user_id,time,news_id", *views])
    write(tmp_path / "in/events.csv", [EVENTS, *(line for day in DAYS for line in own_lists(day)[1:])])
    write(tmp_path / "in/articles.csv", articles(ids))
    ingest(workspace, [tmp_path / "in"])
    assert pooled(workspace, DAYS[4]) == ({"new"}, 10)


def test_a_pool_of_old_articles_raises_the_alert(workspace, tmp_path, spark):
    write(tmp_path / "in/events.csv", [EVENTS, *(line for day in DAYS[:3] for line in own_lists(day)[1:])])
    write(tmp_path / "in/articles.csv", articles(f"old{n}" for n in range(20)))
    ingest(workspace, [tmp_path / "in"])
    flags = ["--home", workspace.home, *FLAGS]
    assert "stale" not in cli("score", "--day", DAYS[1], *flags).err
    assert calendar.require_fresh(workspace, DAYS[1]) == DAYS[2]
    assert "no article is from the last 48 hours" in cli("score", *flags).err
    with pytest.raises(EvenfeedError, match="no article is from the last 48 hours"):
        calendar.require_fresh(workspace, DAYS[2])
    page = (workspace.reports / cli("report", *flags).out.strip()).read_text()
    assert "They are stale" in page and "recent articles.\n" not in page


@pytest.mark.parametrize(("count", "name"), [(50, "made-up-{}"), (3000, "made-up-{}"), (10, "")])
def test_readers_with_no_past_cannot_lift_an_article_far(workspace, tmp_path, spark, count, name):
    rng, night = random.Random(0), DAYS[1]
    lines = [
        f"{day}{user},U{user},{day} 09:00,N{n},{int(rng.random() < 0.03 + n / 300)}"
        for day in DAYS[:2]
        for user in range(600)
        for n in rng.sample(range(40), 5)
    ]
    news = write(tmp_path / "articles.csv", articles(f"N{n}" for n in range(40)))
    ingest(workspace, [write(tmp_path / "events.csv", [EVENTS, *lines]), news])

    def rates():
        verdicts = [gate.check(workspace, day) for day in DAYS[:2]]
        found = popularity.of_night(workspace.lake, night, 3).to_pydict()
        return dict(zip(found["news_id"], found["popularity"], strict=True)), verdicts[1]

    before, verdict = rates()
    assert verdict.warnings == []
    burst = [f"b{n},{name.format(n)},{night} 20:00,N3,1" for n in range(count)]
    ingest(workspace, [write(tmp_path / "burst-events.csv", [EVENTS, *burst])])
    gate.accept(workspace, night, "so that only the limit is tested", "test")
    after, verdict = rates()
    assert before["N3"] <= after["N3"] < 1.6 * before["N3"] and after["N3"] < sorted(before.values())[20]
    assert "newcomer_burst" in {warning.split(":")[0] for warning in verdict.warnings}
    assert rows(workspace, "SELECT news_id, clickers FROM newcomers") == [("N3", count)]
