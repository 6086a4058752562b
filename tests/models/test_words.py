import pytest
import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from evenfeed.models.errors import ModelError
from evenfeed.models.words import load_words, tokenize

GLOVE = "the 1 2\n. . . 3 4\nRain 5 6\nrain 7 8\nat\u00a0home 9 10\nStorm 11 12\n"


def vectors(words, title):
    return words.vectors[tokenize(words.tokenizer, [title], 30).values].tolist()


@pytest.mark.parametrize(
    "text",
    [GLOVE, "6 2\n" + GLOVE, "\ufeff" + GLOVE.replace("\n", " \r\n") + "\r\n"],
    ids=["plain", "word2vec", "windows"],
)
def test_each_glove_word_gets_its_own_row_despite_tokens_with_spaces(tmp_path, text):
    (tmp_path / "glove.txt").write_bytes(text.encode())
    words = load_words(str(tmp_path / "glove.txt"), ["The rain"])
    assert vectors(words, "The RAIN storm zebra") == [[1, 2], [7, 8], [11, 12], [0, 0]]


def test_a_broken_or_missing_glove_file_is_named(tmp_path):
    (tmp_path / "glove.txt").write_text("the 1 2\nrain 3\n")
    with pytest.raises(ModelError, match=r"glove\.txt.*line 2"):
        load_words(str(tmp_path / "glove.txt"), [])
    with pytest.raises(ModelError, match=r'no file .*absent\.txt.*"none"'):
        load_words(str(tmp_path / "absent.txt"), [])


def test_a_model_folder_gives_its_token_table_without_padding(tmp_path):
    tokenizer = Tokenizer(models.WordLevel({"[UNK]": 0, "rain": 1, "sun": 2}, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.enable_padding(length=8)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    table = torch.tensor([[0.0, 0.0], [1.0, -2.0], [-1.0, 2.0]])
    save_file({"bert.embeddings.word_embeddings.weight": table}, tmp_path / "model.safetensors")
    found = torch.tensor(vectors(load_words(str(tmp_path), []), "sun rain"))
    torch.testing.assert_close(found / found[1, 0], table[[2, 1]])


def test_a_folder_without_a_model_names_the_alternatives(tmp_path):
    with pytest.raises(ModelError, match=r"tokenizer\.json.*GloVe"):
        load_words(str(tmp_path), [])


def test_long_titles_keep_their_first_words():
    words = load_words("none", ["a b c d", "a b c d"])
    assert tokenize(words.tokenizer, ["a b c d", ""], 2).values.tolist() == [1, 2, 0]
