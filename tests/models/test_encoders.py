"""Sentence encoders, against sentence-transformers' own results. The models are tiny, and the hub is a stand-in."""

import hashlib
import json
import shutil
import subprocess
import sys
from dataclasses import asdict, replace
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers
from safetensors.torch import load_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Pooling, StaticEmbedding, Transformer
from support import DAYS
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from evenfeed.jobs.data import titles
from evenfeed.jobs.data.arrays import Catalogue
from evenfeed.jobs.ranking.policy import Policy
from evenfeed.jobs.ranking.relevance import Blend
from evenfeed.lake.schemas import TABLES
from evenfeed.lake.vectors import TitleVectors
from evenfeed.models.config import NrmsConfig
from evenfeed.models.errors import ModelError
from evenfeed.models.model import Model
from evenfeed.models.sentences import Encoder
from evenfeed.models.words import load_words

WORDS = ["?", "[CLS]", "[PAD]", "storm", "Storm", "hits", "town", "team", "wins", "again", "topic", "query"]
TITLES = ["storm hits town", "team wins", "Storm hits town", "town wins again again", "https://example.org/a.jpg"]
NAME, FIRST, SECOND = "someone/encoder", "1" * 40, "2" * 40
BARE_FILES = ["tokenizer.json", "config.json", "model.safetensors"]
ARCHITECTURES = {
    "bert": lambda: transformers.BertModel(
        transformers.BertConfig(
            vocab_size=12, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16
        )
    ),
    "t5": lambda: transformers.T5Model(
        transformers.T5Config(vocab_size=12, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    ),
    "llama": lambda: transformers.LlamaForCausalLM(
        transformers.LlamaConfig(
            vocab_size=12, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16
        )
    ),
}


def plain(folder, architecture="bert", seed=0, first="[CLS] $A", side="right"):
    tokenizer = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing(first, special_tokens=[("[CLS]", 1)])
    fast = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="[PAD]", padding_side=side)
    fast.save_pretrained(folder)
    torch.manual_seed(seed)
    ARCHITECTURES[architecture]().save_pretrained(folder)
    return folder


def whole(folder, pooling="mean", dense=False, with_prompt=True, options=None, **transformer):
    modules = [Transformer(str(plain(folder / "base", **transformer))), Pooling(16, pooling, with_prompt)]
    model = SentenceTransformer(modules=modules + [Dense(16, 6)] * dense, device="cpu", **options or {})
    model.save(str(folder), create_model_card=False)
    shutil.rmtree(folder / "base")
    return folder


def use_older_keys(folder, mode):
    config = {"word_embedding_dimension": 16, "pooling_mode_mean_tokens": False, f"pooling_mode_{mode}": True}
    (folder / "1_Pooling/config.json").write_text(json.dumps(config))
    return folder


def catalogue(some):
    return Catalogue(pa.Table.from_pylist([{"title": title} for title in some], TABLES["articles"].schema))


def vectors(workspace, encoder, some=TITLES):
    """As a new process would get them."""
    titles._loaded.cache_clear()
    encoder = encoder if isinstance(encoder, Encoder) else Encoder.named(str(encoder))
    return titles.texts(workspace, catalogue(some), encoder).vectors[1:]


def by_library(folder, **options):
    return SentenceTransformer(str(folder), device="cpu").encode(TITLES, normalize_embeddings=True, **options)


def by_hand(folder, pool=lambda states: states.mean(dim=0)):
    tokenizer, model = (
        Tokenizer.from_file(str(folder / "tokenizer.json")),
        transformers.AutoModel.from_pretrained(folder),
    )
    tokenizer.no_padding()
    model = model.encoder if isinstance(model, transformers.T5Model) else model
    pooled = [pool(model(torch.tensor([tokenizer.encode(title).ids])).last_hidden_state[0]) for title in TITLES]
    return torch.nn.functional.normalize(torch.stack(pooled)).detach().numpy()


def assert_close(found, wanted):
    np.testing.assert_allclose(found, wanted, atol=0.015)


def saved_with_weights_digest(folder, source=None):
    """An encoder as a model's `network.json` gives it, where that has only a source and a digest."""
    digest = hashlib.sha256((folder / "model.safetensors").read_bytes()).hexdigest()[:16]
    return Encoder(source=source or str(folder), digest=digest)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves the folders in `revisions`, of which the last is the newest, into an empty cache."""
    state = SimpleNamespace(revisions={}, requests=[], failing=set(), cache=tmp_path / "cache/models--someone--encoder")

    def ask(what, revision):
        state.requests.append(what)
        if state.failing & {what, "everything"}:
            raise OSError("Connection reset")
        return revision or list(state.revisions)[-1]

    def model_info(source, revision=None, timeout=None):
        folder = state.revisions[sha := ask("listing", revision)]
        names = [str(path.relative_to(folder)) for path in folder.rglob("*.*")]
        return SimpleNamespace(sha=sha, siblings=[SimpleNamespace(rfilename=name) for name in names])

    def download(source, name, revision=None):
        path = state.cache / "snapshots" / (sha := ask(name, revision)) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not revision:
            (state.cache / "refs").mkdir(exist_ok=True)
            (state.cache / "refs/main").write_text(sha)
        return str(shutil.copy(state.revisions[sha] / name, path))

    state.download = download
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("huggingface_hub.model_info", model_info)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    return state


PROMPTED = {"prompts": {"query": "query ", "topic": "topic topic "}, "default_prompt_name": "topic"}
KINDS = {
    "mean": {},
    "first token": {"pooling": "cls"},
    "max": {"pooling": "max"},
    "last token": {"pooling": "lasttoken", "architecture": "llama", "side": "left"},
    "dense": {"dense": True},
    "prompt": {"options": PROMPTED},
    "prompt left out of the mean": {"options": PROMPTED, "with_prompt": False},
    "t5": {"architecture": "t5", "dense": True},
    "no special tokens": {"first": "$A"},
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_title_gets_the_vector_that_its_model_defines_whatever_its_neighbours(workspace, tmp_path, kind):
    folder = whole(tmp_path / "model", **KINDS[kind])
    found = vectors(workspace, folder, [*TITLES, "town " * 600])
    assert_close(found[:-1], by_library(folder))
    assert np.isfinite(vectors(workspace, folder, [""])).all()
    shutil.rmtree(workspace.lake.title_vectors)
    np.testing.assert_array_equal(vectors(workspace, folder, TITLES[1:2]), found[1:2])


@pytest.mark.parametrize("mode", ["cls_token", "max_tokens", "lasttoken"])
def test_the_older_keys_of_a_pooling_file_hold_with_or_without_a_list_of_modules(workspace, tmp_path, mode):
    folder = use_older_keys(whole(tmp_path / "model"), mode)
    wanted = by_library(folder)
    assert_close(vectors(workspace, folder), wanted)
    (folder / "modules.json").unlink()
    assert_close(vectors(workspace, folder), wanted)


def test_with_no_default_prompt_a_title_is_a_document(workspace, tmp_path):
    folder = whole(tmp_path / "model", options={"prompts": {"query": "query ", "passage": "topic "}})
    assert_close(vectors(workspace, folder), by_library(folder, prompt_name="passage"))


def test_a_table_of_token_vectors_is_an_encoder_too(workspace, tmp_path):
    tokenizer = Tokenizer.from_file(str(plain(tmp_path / "base") / "tokenizer.json"))
    SentenceTransformer(modules=[StaticEmbedding(tokenizer, embedding_dim=8)]).save(
        str(tmp_path / "model"), create_model_card=False
    )
    assert_close(vectors(workspace, tmp_path / "model"), by_library(tmp_path / "model"))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_plain_transformers_folder_is_averaged(workspace, tmp_path, architecture):
    folder = plain(tmp_path / "model", architecture)
    (folder / "tokenizer_config.json").unlink()
    assert_close(vectors(workspace, folder), by_hand(folder))


def test_the_digest_covers_all_that_shapes_a_vector_and_nothing_else(tmp_path):
    encoders = [Encoder.named(str(whole(tmp_path / kind, **options))) for kind, options in KINDS.items()]
    assert len({encoder.digest for encoder in encoders}) == len(KINDS)
    assert [kind for kind, one in zip(KINDS, encoders, strict=True) if one.bare_digest] == ["mean", "no special tokens"]
    copy = shutil.copytree(tmp_path / "mean", tmp_path / "copy")
    for name in ("README.md", "pytorch_model.bin", "onnx/config.json"):
        (copy / name).parent.mkdir(exist_ok=True)
        (copy / name).write_text("more")
    assert Encoder.named(str(copy)) == encoders[0]


def test_a_model_whose_files_have_changed_is_refused(workspace, tmp_path):
    encoder = Encoder.named(str(whole(tmp_path / "model")))
    use_older_keys(tmp_path / "model", "max_tokens")
    with pytest.raises(ModelError, match="have changed since the model was trained"):
        vectors(workspace, encoder)


def test_code_that_comes_with_a_model_is_not_run(workspace, tmp_path):
    folder = whole(tmp_path / "model")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nclass Layer: ...")
    modules = json.loads((folder / "modules.json").read_text())
    (folder / "modules.json").write_text(json.dumps([modules[0], modules[1] | {"type": "own.Layer"}]))
    with pytest.raises(ModelError, match="not a model that can encode titles"):
        vectors(workspace, folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("module", [".", "2_Dense"])
def test_pickled_weights_are_not_read(workspace, tmp_path, module):
    weights = whole(tmp_path / "model", dense=True) / module / "model.safetensors"
    torch.save(load_file(weights), weights.with_name("pytorch_model.bin"))
    weights.unlink()
    with pytest.raises(ModelError, match=r"model\.safetensors"):
        vectors(workspace, tmp_path / "model")


@pytest.mark.parametrize("name", ["modules.json", "1_Pooling/config.json", "config.json", "model.safetensors"])
@pytest.mark.parametrize("content", ["{", "[1]"])
def test_a_damaged_file_gives_a_plain_error(workspace, tmp_path, name, content):
    (whole(tmp_path / "model") / name).write_text(content)
    with pytest.raises(ModelError, match="local copy"):
        vectors(workspace, tmp_path / "model")


@pytest.mark.parametrize("failing", ["listing", "modules.json", "1_Pooling/config.json"])
def test_a_failed_download_is_an_error_and_is_taken_up_again(workspace, tmp_path, hub, failing):
    hub.revisions[FIRST], hub.failing = whole(tmp_path / "model", "cls"), {failing}
    for _ in range(2):
        with pytest.raises(ModelError, match=r'Connection reset.*local copy.*"words"'):
            vectors(workspace, NAME)
    hub.failing = set()
    assert_close(vectors(workspace, NAME), by_library(tmp_path / "model"))


@pytest.mark.parametrize("build", [plain, whole])
def test_a_cached_model_makes_no_request_and_another_machine_gets_the_same_revision(workspace, tmp_path, hub, build):
    hub.revisions[FIRST] = build(tmp_path / "first")
    encoder = Encoder(**asdict(Encoder.named(NAME)))
    assert (encoder.revision, encoder) == (FIRST, Encoder.named(str(tmp_path / "first")))
    hub.revisions[SECOND], hub.requests = build(tmp_path / "second", seed=1), []
    assert_close(vectors(workspace, NAME), by_hand(tmp_path / "first"))
    assert hub.requests == []

    for folder in (hub.cache, workspace.lake.title_vectors):
        shutil.rmtree(folder)
    assert Encoder.named(NAME).revision == SECOND
    assert_close(vectors(workspace, encoder), by_hand(tmp_path / "first"))


def test_a_cache_that_another_program_filled_serves_with_no_network(workspace, tmp_path, hub):
    folder = hub.revisions[FIRST] = whole(tmp_path / "model", "max")
    for path in folder.rglob("*.*"):
        hub.download(NAME, str(path.relative_to(folder)))
    hub.failing = {"everything"}
    assert_close(vectors(workspace, NAME), by_library(folder))


def test_a_cache_of_the_transformer_alone_serves_its_models_and_is_completed_for_new_ones(workspace, tmp_path, hub):
    folder = hub.revisions[FIRST] = whole(tmp_path / "first", "max", dense=True)
    for name in [*BARE_FILES, "1_Pooling/config.json"]:
        hub.download(NAME, name)
    hub.revisions[SECOND], hub.requests, hub.failing = whole(tmp_path / "second", seed=1), [], {"everything"}
    earlier = saved_with_weights_digest(folder, NAME)
    assert_close(vectors(workspace, earlier, TITLES[:2]), by_hand(folder)[:2])
    assert hub.requests == []
    with pytest.raises(ModelError, match="Could not get"):
        Encoder.named(NAME)

    hub.failing = set()
    assert_close(vectors(workspace, NAME), by_library(folder))
    assert_close(vectors(workspace, earlier), by_hand(folder))


@pytest.mark.parametrize("stored", [None, "first token", "mean"])
def test_a_bare_encoder_goes_on_pooling_as_its_stored_vectors_were(workspace, tmp_path, stored):
    folder = use_older_keys(whole(tmp_path / "model", dense=True), "cls_token")
    earlier = saved_with_weights_digest(folder)
    wanted = by_hand(folder) if stored == "mean" else by_hand(folder, lambda states: states[0])
    if stored:
        TitleVectors(workspace.lake, earlier.digest).add(pa.array(TITLES[:2]), wanted[:2].astype(np.float16))
    assert_close(vectors(workspace, earlier), wanted)


@pytest.mark.parametrize(("pooling", "same"), [("mean", True), ("max", False)])
def test_a_model_that_only_averages_takes_over_from_its_bare_encoder(workspace, tmp_path, pooling, same):
    folder = whole(tmp_path / "model", pooling)
    encoders = saved_with_weights_digest(folder), Encoder.named(str(folder))
    texts = [titles.texts(workspace, catalogue(TITLES), encoder) for encoder in encoders]
    assert len(list(workspace.lake.title_vectors.iterdir())) == (1 if same else 2)
    old, new = (Model.create("nrms", NrmsConfig(), *pair, []) for pair in zip(encoders, texts, strict=True))
    assert new.start_from(old) == same


def test_each_network_of_a_version_reads_the_vectors_of_its_own_encoder(workspace, tmp_path):
    folder, known = whole(tmp_path / "model", dense=True), catalogue(TITLES)
    encoders = {"bare": saved_with_weights_digest(folder), "whole": Encoder.named(str(folder))}
    texts = {name: titles.texts(workspace, known, encoder) for name, encoder in encoders.items()}
    networks = {name: Model.create("nrms", NrmsConfig(), encoders[name], texts[name], []) for name in encoders}
    policy = replace(Policy.as_of(workspace, workspace.end_of(DAYS[0]), None), blend=Blend(networks, {}, {}, {}))
    encoded = policy.with_articles(workspace, known).encoded
    for name, model in networks.items():
        assert encoded.articles[name].equal(model.network.article_vectors(model.articles(texts[name])))


def test_a_token_table_and_its_tokenizer_come_from_one_revision(tmp_path, hub):
    hub.revisions[FIRST] = plain(tmp_path / "first")
    hub.download(NAME, "tokenizer.json")
    hub.revisions[SECOND] = plain(tmp_path / "second", seed=1)
    assert load_words(NAME, []).vectors.equal(load_words(str(tmp_path / "first"), []).vectors)
    hub.requests.clear()
    load_words(NAME, [])
    assert hub.requests == []


def test_stored_titles_need_neither_library(workspace, tmp_path):
    vectors(workspace, whole(tmp_path / "model"))
    program = f"""
import pathlib, sys, pyarrow as pa
from evenfeed.jobs.data import titles
from evenfeed.jobs.training import one_network
from evenfeed.jobs.config.workspace import Workspace
encoder = titles.Encoder.named({str(tmp_path / "model")!r})
found = titles.vectors(Workspace.open(pathlib.Path(sys.argv[1])), encoder, pa.array({TITLES}))
print(found.shape, {{"transformers", "sentence_transformers"}} & set(sys.modules))
"""
    result = subprocess.run([sys.executable, "-c", program, workspace.home], capture_output=True, text=True, check=True)
    assert result.stdout.strip() == "(5, 16) set()"
