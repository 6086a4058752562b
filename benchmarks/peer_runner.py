"""Times `recommenders` on one job, given as JSON. It runs in the peer's own environment, without Evenfeed."""

import itertools
import json
import pickle
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
from recommenders.models.newsrec.io.mind_iterator import MINDIterator
from recommenders.models.newsrec.models.lstur import LSTURModel
from recommenders.models.newsrec.models.nrms import NRMSModel
from recommenders.models.newsrec.newsrec_utils import prepare_hparams, word_tokenize


def build(job: dict) -> NRMSModel | LSTURModel:
    folder = Path(job["folder"])
    titles = (line.split("\t")[3] for line in Path(job["news"]).read_text(encoding="utf-8").splitlines())
    common = Counter(word for title in titles for word in word_tokenize(title)).most_common(job["words"] - 1)
    users = sorted({line.split("\t")[1] for line in Path(job["behaviors"]).read_text(encoding="utf-8").splitlines()})
    for name, keys in (("words", ["", *(word for word, _ in common)]), ("users", ["", *users])):
        (folder / name).write_bytes(pickle.dumps({key: number for number, key in enumerate(keys)}))
    np.save(folder / "vectors.npy", np.random.default_rng(0).normal(0, 0.1, (job["words"], 300)).astype(np.float32))
    settings = prepare_hparams(
        model_type=job["model"],
        data_format="news",
        wordEmb_file=str(folder / "vectors.npy"),
        wordDict_file=str(folder / "words"),
        userDict_file=str(folder / "users"),
        word_emb_dim=300,
        title_size=30,
        his_size=50,
        npratio=4,
        head_num=15,
        head_dim=20,
        attention_hidden_dim=200,
        filter_num=300,
        gru_unit=300,
        window_size=3,
        type="ini",
        cnn_activation="relu",
        dropout=0.2,
        loss="cross_entropy_loss",
        batch_size=32,
        support_quick_scoring=True,
        metrics=["group_auc", "mean_mrr", "ndcg@5;10"],
    )
    return {"nrms": NRMSModel, "lstur": LSTURModel}[job["model"]](settings, MINDIterator, seed=0)


def train(job: dict) -> float:
    """Clicks a second in the loop of its `fit`, after three steps that read the files and build the graph."""
    model = build(job)
    batches = model.train_iterator.load_data_from_file(job["news"], job["behaviors"])
    for batch in itertools.islice(batches, 3):
        model.train(batch)
    started, clicks = time.perf_counter(), 0
    for batch in batches:
        model.train(batch)
        clicks += len(batch["labels"])
        if time.perf_counter() - started > job["seconds"]:
            break
    return clicks / (time.perf_counter() - started)


def evaluate(job: dict) -> float:
    """Seconds that `run_eval` would take on all the impressions: the catalogue once, and the rest scaled up."""
    model, timings = build(job), {}
    run_news = model.run_news
    # What happens only once must not be scaled up with the impressions.
    model.user(next(model.test_iterator.load_user_from_file(job["news"], job["behaviors"])))

    def timed_news(news: str) -> dict:
        started = time.perf_counter()
        vectors = run_news(news)
        timings["news"] = time.perf_counter() - started
        return vectors

    model.run_news = timed_news
    started = time.perf_counter()
    model.run_eval(job["news"], job["behaviors"])
    return timings["news"] + (time.perf_counter() - started - timings["news"]) * job["scale"]


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    print({"train": train, "evaluate": evaluate}[job["task"]](job))
