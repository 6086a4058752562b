"""Event logs, click files, page views, article tables and EB-NeRD's files, from the file to the tables."""

import json
import random
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pools import pool_of
from support import SMALL, cli, reopen, rows, write

from evenfeed.jobs.config.workspace import Workspace
from evenfeed.jobs.data import catalogue
from evenfeed.jobs.ingest.job import ingest
from evenfeed.jobs.publishing.readers import write_active
from evenfeed.jobs.training.one_network import prepare
from evenfeed.jobs.training.samples import draw
from evenfeed.lake.errors import EvenfeedError

pytestmark = pytest.mark.usefixtures("spark")

FIRST, SECOND = date(2025, 3, 3), date(2025, 3, 4)
HEADER = "impression_id,user_id,time,news_id,clicked"
EVENTS = [
    HEADER,
    "1,ann,2025-03-03 09:00:00,N7,1",
    "1,ann,2025-03-03 09:00:02,N1,0",
    "1,ann,2025-03-03 09:00:00,N7,0",
    "1,ann,2025-03-03 15:00:00,N2,true",
    "1,ann,2025-03-03 15:00:00,N3,FALSE",
    "2,ann,2025-03-04 08:00:00,N1,1.0",
    "2,ann,2025-03-04 08:00:00,NA,0.0",
    "3,,2025-03-03 10:00:00,N1,1",
    "3,,2025-03-03 10:00:00,N2,0",
    "4, ,2025-03-03 11:00:00,N1,0",
    "4, ,2025-03-03 11:00:00,N2,1",
    "5,nils,2025-03-04 10:00:00,N1,",
    "5,nils,2025-03-04 10:00:00,N1,",
]
BAD = {
    "6,bob,2025-02-30 09:00:00,N1,1": "not a real one",
    "7,bob,2025-03-03 09:00:00,N1,2": "clicked is not",
    "8,bob,2025-03-03 09:00:00,,1": "no article id",
    ",bob,2025-03-03 09:00:00,N1,1": "no impression id",
    "9,bob,2025-03-03 09:00:00,1": "expected 5 columns, found 4",
    "10,1.23457E+11,2025-03-03 09:00:00,N1,1": "rounded an id",
    "10,bob,2025-03-03,N1,1": "not a real one",
    f"11,{'u' * 2001},2025-03-03 09:00:00,N1,1": "over 2,000 characters",
}
VIEWS = [
    "user_id,time,news_id",
    "ann,2025-03-01 07:00:00,N2",
    "ann,2025-03-02 07:00:00,V1",
    "ann,2025-03-03 09:00:00,V2",
    "ann,2025-03-04 23:00:00,V3",
    ",2025-03-03 07:00:00,V4",
]
ARTICLES = [
    "id,Headline,Section,Published,Expires,Language,Sentiment",
    'N1,"""Fine"" says mayor, at last",news,2025-03-03,,,',
    'N2,"Gate left open,news,2025-03-03 06:00,2025-03-05T12:00:00Z,en-GB,',
    'N3,Die Sonne war schön,wetter,2025-03-03,9999-12-31,de,"0,8"',
    "N4,Die Sonne war warm,wetter,NULL,,de,",
    "N5,Die Sonne war schön,wetter,2025-03-09,,,",
    "NA,The plan isn’t good,news,,2025-03-06,,",
    "N8,Too happy,news,,,,5",
    "N9,No such day,news,2025-02-30,,,",
    f"N10,{'x' * 50_001},news,,,,",
]


@pytest.fixture(scope="module")
def site(tmp_path_factory, spark):
    folder = tmp_path_factory.mktemp("own")
    for name, lines in {"events": [*EVENTS, *BAD], "page_views": VIEWS, "articles": ARTICLES}.items():
        write(folder / f"in/{name}.csv", lines)
    result = cli("ingest", folder / "in", "--home", folder / "site [1]")
    assert result.code == 0, result.err
    return Workspace.open(folder / "site [1]", SMALL), result


def impressions(workspace, where="true"):
    query = f"SELECT user_id, history, candidates, clicks FROM impressions WHERE {where} ORDER BY time, user_id"
    return rows(workspace, query)


def test_the_numbers_add_up(site):
    assert "35 lines read: 23 kept, 1 duplicated, 11 rejected." in site[1].out
    assert rows(site[0], "SELECT sum(lines), sum(stored + duplicates + rejected) FROM deliveries") == [(35, 35)]


def test_rows_become_impressions_whose_histories_stop_before_them(site):
    assert impressions(site[0], "user_id IN ('ann', 'nils')") == [
        ("ann", ["N2", "V1"], ["N7", "N1"], ["N7"]),
        ("ann", ["N2", "V1", "N7", "V2"], ["N2", "N3"], ["N2"]),
        ("ann", ["V1", "N7", "V2", "N2"], ["N1", "NA"], ["N1"]),
        ("nils", [], ["N1"], None),
    ]


def test_rejects_name_line_and_reason(site):
    found = rows(site[0], "SELECT line, reason, text FROM rejects WHERE source LIKE '%events.csv' ORDER BY line")
    assert [line for line, _, _ in found] == list(range(15, 23))
    for (_, reason, text), (line, expected) in zip(found, BAD.items(), strict=True):
        assert expected in reason
        assert text.replace("\t", ",") == line


def test_anonymous_readers_share_nothing_and_get_no_list_or_vector(site, tmp_path):
    workspace = site[0]
    first, second = impressions(workspace, "impression_id IN ('3', '4')")
    assert first[0] != second[0]
    assert first[1] == second[1] == []
    assert rows(workspace, "SELECT readers FROM exposures WHERE news_id = 'N1' AND day = $day", day=FIRST) == [(3,)]
    drawn = draw(workspace.lake.read("impressions"), workspace.settings.samples, 0)
    ready = prepare(workspace, "lstur-ini", drawn, drawn["history"], catalogue.articles(workspace, SECOND))
    assert (len(ready.clicks), ready.model.users.names) == (5, ["ann"])
    tonight = write_active(workspace, SECOND, [FIRST, SECOND], tmp_path)[0].to_table().to_pylist()
    assert {row["user_id"]: "".join(row["history"]) for row in tonight} == {"ann": "V1N7V2N2N1V3", "nils": ""}


def test_a_history_at_midnight_is_the_one_that_an_impression_then_would_get(workspace, tmp_path):
    workspace, rng = reopen(workspace, "lists.history_days=3", "samples.history=20"), random.Random(0)
    midnight, users = datetime(2025, 3, 5), [f"U{number}" for number in range(30)]

    def read(user, hours):
        """Whole hours make ties, and reads at midnight itself."""
        return f"{user},{midnight - timedelta(hours=rng.randrange(*hours))},N{rng.randrange(40)}"

    views = [read(user, (-2, 120)) for user in users[5:] for _ in range(rng.randrange(40))]
    views += ["U0,2025-03-02 01:00,rare", *(f"U0,{1741100000 + second},N{second % 3}" for second in range(200))]
    shown = [f"{at},{read(user, (1, 48))},{rng.randrange(2)}" for at, user in enumerate(users * 3)]
    shown += [f"midnight,{user},{midnight},N0,0" for user in users]
    workspace.lake.write("untrusted_reads", [{"day": FIRST}])
    write(tmp_path / "in/views.csv", [VIEWS[0], *views])
    ingest(workspace, [write(tmp_path / "in/events.csv", [HEADER, *shown]).parent])
    expected = {user: history[-20:] for user, history, *_ in impressions(workspace, "impression_id = 'midnight'")}
    tonight = write_active(workspace, SECOND, [SECOND], tmp_path)[0].to_table().to_pylist()
    assert {row["user_id"]: row["history"] for row in tonight} == expected
    assert "rare" not in expected["U0"], "it lies before the latest 200 reads"


def test_only_english_titles_get_vaders_score(site):
    workspace, result = site
    assert rows(workspace, "SELECT news_id, title, sentiment, sentiment_source FROM articles ORDER BY 1") == [
        ("N1", '"Fine" says mayor, at last', 0.2023, "vader"),
        ("N2", '"Gate left open', 0, "vader"),
        ("N3", "Die Sonne war schön", 0.8, "supplied"),
        ("N4", "Die Sonne war warm", None, None),
        ("N5", "Die Sonne war schön", None, None),
        ("NA", "The plan isn’t good", -0.3412, "vader"),
    ]
    assert "add a column `sentiment`" in result.err
    reasons = rows(workspace, "SELECT reason FROM rejects WHERE source LIKE '%articles.csv' ORDER BY line")
    assert [reason[:16] for (reason,) in reasons] == ["the sentiment is", "published_at is ", "the title has ov"]


def test_the_pool_has_nothing_unpublished_or_about_to_expire(site):
    assert sorted(pool_of(site[0], SECOND)) == ["N1", "N3", "NA"]
    assert sorted(pool_of(reopen(site[0], "lists.expiry_hours=0"), SECOND)) == ["N1", "N2", "N3", "NA"]


def test_clicks_come_late_in_files_of_their_own_and_can_be_replaced(workspace, tmp_path):
    shown = [
        f"{impression},{user},{time},{news_id}"
        for impression, user, time in [
            (1, "ann", "2025-03-03 09:00"),
            (1, "bob", "2025-03-03 09:00"),
            (2, "bob", "2025-03-03 23:59"),
            (3, "ann", "2025-03-04 09:00"),
        ]
        for news_id in "AB"
    ]
    ingest(workspace, [write(tmp_path / "impressions.csv", ["impression_id,user_id,time,news_id", *shown])])
    assert [row[3] for row in impressions(workspace)] == [None] * 4

    timed = ["1,ann,2025-03-03 08:59:58,A", "2,bob,2025-03-04 00:00:30,B"]
    clicks = write(tmp_path / "late/clicks.csv", ["impression_id,user_id,time,news_id", *timed])
    write(tmp_path / "late/clicks-untimed.csv", ["impression_id,news_id", "3,B", "1,B", "9,A"])
    write(tmp_path / "late/clicks-by-reader.csv", ["user_id,time,news_id", "bob,2025-03-03 09:05,B"])
    result = cli("ingest", tmp_path / "late", "--home", workspace.home)
    assert "6 lines read: 4 kept, 0 duplicated, 2 rejected." in result.out
    # The night of the 3rd must not know of a click made on the 4th.
    assert "1 clicks of 2025-03-04 fit no impression" in result.err
    assert [(row[0], row[1], row[3]) for row in impressions(workspace)] == [
        ("ann", [], ["A"]),
        ("bob", [], ["B"]),
        ("bob", ["B"], []),
        ("ann", ["A"], ["B"]),
    ]
    reasons = [reason for (reason,) in rows(workspace, "SELECT reason FROM rejects ORDER BY line")]
    assert "several impressions" in reasons[0]
    assert "no stored impression" in reasons[1]

    write(clicks, ["impression_id,user_id,time,news_id", "1,ann,2025-03-03 09:01,B"])
    ingest(workspace, [clicks], replace=True)
    assert [(row[1], row[3]) for row in impressions(workspace, "user_id = 'ann'")] == [([], ["B"]), (["B"], ["B"])]

    before = workspace.lake.stamp("impressions")
    with pytest.raises(EvenfeedError, match="nothing was replaced"):
        ingest(workspace, [write(clicks, ["impression_id,user_id,time,news_id", "1,ann,never,B"])], replace=True)
    with pytest.raises(EvenfeedError, match="--retract"):
        ingest(workspace, [write(tmp_path / "other.csv", EVENTS)], replace=True)
    assert workspace.lake.stamp("impressions") == before


def test_overlapping_files_make_no_duplicates_and_survive_each_others_retraction(workspace, tmp_path):
    titles = ["news_id,title,sentiment", "A,One,0", "B,Two,0"]
    first = [HEADER, "1,ann,1741000000,A,1", "1,ann,1741000000,B,", "2,bob,1741000000,A,", "3,cy,1741000000,A,"]
    old = [write(tmp_path / "a.csv", first), write(tmp_path / "titles.csv", titles)]
    lines = [
        {
            "impression_id": 1,
            "user": {"id": "ann"},
            "time": "2025-03-03T12:06:40+01:00",
            "news_id": "A",
            "clicked": True,
        },
        {"impression_id": 1, "user": {"id": "ann"}, "time": 1741000000000, "news_id": "C", "clicked": False},
        {"impression_id": 2, "user": {"id": "bob"}, "time": 1741000000, "news_id": "A", "clicked": 1},
    ]
    new = [write(tmp_path / "b.jsonl", map(json.dumps, lines)), write(tmp_path / "more.csv", titles[:2])]
    receipts = ingest(workspace, [*old, *new])
    assert [(one.stored, one.duplicates) for one in receipts] == [(4, 0), (2, 0), (2, 1), (0, 1)]
    assert [row[2:] for row in impressions(workspace)] == [(["A", "B", "C"], ["A"]), (["A"], ["A"]), (["A"], [])]
    ingest(workspace, [], retract=[*map(str, old)])
    assert [row[2:] for row in impressions(workspace)] == [(["A", "C"], ["A"]), (["A"], ["A"])]
    assert rows(workspace, "SELECT title FROM articles") == [("One",)]


def test_a_click_goes_to_its_readers_impression_before_an_anonymous_one_with_the_same_id(workspace, tmp_path):
    header = "impression_id,user_id,time,news_id"
    write(tmp_path / "in/shown.csv", [header, "1,ann,1741000000,A", "1,,1741000005,A"])
    write(tmp_path / "in/clicks.csv", [header, "1,ann,1741000009,A"])
    ingest(workspace, [tmp_path / "in"])
    assert [row[3] for row in impressions(workspace)] == [["A"], []]


def test_ebnerd_files(workspace, tmp_path):
    def at(day, hour):
        return datetime(2023, 5, day, hour)

    ids = pa.large_list(pa.int32())
    tables = {
        "train/behaviors": {
            "impression_id": pa.array([1, 2], pa.uint32()),
            "article_id": pa.array([None, 99], pa.int32()),
            "impression_time": [at(18, 7), at(18, 9)],
            "article_ids_inview": pa.array([[10, 11, 12], [11, 12]], ids),
            "article_ids_clicked": pa.array([[11, 11], [12]], ids),
            "user_id": pa.array([7, 7], pa.uint32()),
        },
        "train/history": {
            "user_id": pa.array([7, 8], pa.uint32()),
            "impression_time_fixed": [[at(1, 7), at(17, 7), at(18, 8)], [at(1, 7)]],
            "article_id_fixed": pa.array([[2, 1, 3], [1, 2]], ids),
        },
        "test/behaviors": {
            "impression_id": [0],
            "impression_time": [at(19, 7)],
            "article_ids_inview": pa.array([[10, 12]], ids),
            "user_id": [7],
        },
        "articles": {
            "article_id": pa.array([10, 11, 12], pa.int32()),
            "title": ["Brand på skole", "Sejr til holdet", "Ny bro"],
            "published_time": [at(18, 5)] * 3,
            "category": pa.array([118, 142, 118], pa.int16()),
            "subcategory": pa.array([[133], [196, 227], []], pa.list_(pa.int16())),
            "category_str": ["nyheder", "sport", "nyheder"],
            "sentiment_score": pa.array([0.75, 0.5, 0.875], pa.float32()),
            "sentiment_label": ["Negative", "Positive", "Neutral"],
        },
    }
    for name, columns in tables.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), tmp_path / f"in/{name}.parquet")
    receipts = ingest(workspace, [tmp_path / "in"])
    assert [(one.lines, one.stored, one.rejected) for one in receipts] == [(3, 3, 0), (1, 1, 0), (2, 2, 0), (2, 1, 1)]
    assert impressions(workspace) == [
        ("7", ["2", "1"], ["10", "11", "12"], ["11"]),
        ("7", ["2", "1", "11", "3"], ["11", "12"], ["12"]),
        ("7", ["2", "1", "11", "3", "12"], ["10", "12"], None),
    ]
    assert rows(workspace, "SELECT category, sentiment, published_at FROM articles ORDER BY news_id") == [
        (category, sentiment, datetime(2023, 5, 18, 5, tzinfo=UTC))
        for category, sentiment in [("nyheder", -0.75), ("sport", 0.5), ("nyheder", 0)]
    ]


def test_an_impression_or_a_history_past_its_limit_is_refused(workspace, tmp_path):
    def ids(count, label=""):
        return " ".join(f"N{number}{label}" for number in range(count))

    time = "3/3/2025 9:00:00 AM"
    lines = [(1, "U", time, "", ids(10_001, "-0")), (2, "U", time, ids(100_001), "N1-1"), (3, "", time, "", "N1-1")]
    ingest(workspace, [write(tmp_path / "behaviors.tsv", lines)])
    assert rows(workspace, "SELECT reason FROM rejects ORDER BY line") == [
        ("over 10,000 candidates",),
        ("over 100,000 articles in the history",),
    ]
    crowded = write(tmp_path / "events.csv", [HEADER, *(f"1,U,1741000000,N{number},0" for number in range(10_001))])
    with pytest.raises(EvenfeedError, match=r"columns\.impression_id"):
        ingest(workspace, [crowded])
    assert workspace.lake.days("events") == []


def test_a_read_in_the_history_of_a_recent_impression_stays_out_of_lists(workspace, tmp_path):
    lines = [HEADER, "1,ann,2025-03-01 09:00,A,1", "2,ann,2025-03-28 09:00,B,0"]
    ingest(workspace, [write(tmp_path / "in/events.csv", lines)])
    (ann,) = write_active(workspace, datetime(2025, 4, 1).date(), [], tmp_path)[0].to_table().to_pylist()
    assert (ann["history"], ann["read"]) == ([], ["A"])
