"""The windows, labels and losses of tagging and of several labels, and the class weights."""

import numpy as np
import pytest
import torch
import transformers
from torch.nn import functional

from kdbench.models.feature_model import FeatureModel
from kdbench.tasks.config import DataSpec
from kdbench.tasks.data import load_task
from kdbench.tasks.kinds.tables.task import read_task
from kdbench.tasks.kinds.word_windows import WordTokenizer
from kdbench.tasks.kinds.words import Sentence, word_bounds
from kdbench.tasks.table.config import TableTask
from kdbench.tasks.table.task import Remarks
from tests.support import lists, tiny

PIECES = [*tiny.VOCABULARY, "##s", "."]


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.BertTokenizer(vocab={piece: index for index, piece in enumerate(PIECES)})


def data_of(file, **keys):
    task = read_task(
        TableTask(name="t", train=str(file), dev=str(file), **keys), file.parent / "cache", Remarks()
    )
    return load_task(DataSpec(task=task), file.parent / "cache")


def test_plain_text_is_split_into_words():
    text = " @ann's café,\tनमस्ते 東京 https://a.b/c."
    words = ["@ann", "'", "s", "café", ",", "नमस्ते", "東", "京", "https://a.b/c", "."]
    assert [text[start:end] for start, end in word_bounds(text)] == words


@pytest.mark.parametrize("max_length", [3, 4, 8, 17, 200])
def test_windows_score_each_word_once_on_its_first_piece(tokenizer, max_length):
    words = ["films", "\u200b", "good" + "s" * 20, *tiny.FILLER * 3, "", "plot.", "zzz"]
    expected = ["film", "[UNK]", "good", *tiny.FILLER * 3, "[UNK]", "plot", "[UNK]"]
    inputs = WordTokenizer(tokenizer, max_length).in_memory([["so"], [Sentence.from_words(words)]])
    windows = inputs.table.to_pylist()
    assert [PIECES[row["ids"][at]] for row in windows for at in row["firsts"]] == ["so", *expected]
    assert inputs.lengths.max() <= max_length
    assert {(PIECES[row["ids"][0]], PIECES[row["ids"][-1]]) for row in windows} == {("[CLS]", "[SEP]")}
    assert (len(windows) == 2) == (max_length == 200)
    if max_length == 17:  # inner windows see words on both sides of those that they score
        assert 1 < windows[-2]["firsts"][0] <= windows[-2]["firsts"][-1] < len(windows[-2]["ids"]) - 2


def test_perfect_logits_give_back_the_tags_through_windows(tokenizer, tmp_path):
    rows = [([f"{word}s" for word in words], tags) for words, tags in lists.sentences(12, longest=14)]
    data = data_of(lists.write_conll(tmp_path / "a.conll", rows))
    inputs = data.kind.tokenizer(tokenizer, 12).stored(data.train, "key", tmp_path)
    labels, mask = (
        data.kind.labels(data.train, inputs, None),
        inputs.tokens(torch.arange(len(inputs))).attention_mask,
    )
    assert len(inputs) > 2 * len(rows)
    assert (labels >= 0).sum() == sum(len(tags) for _, tags in rows)
    logits = functional.one_hot(labels[mask].long().clamp_min(0), 5).float().numpy()
    predictions = data.kind.postprocess(data.train.values("texts"), inputs, logits)
    assert predictions["prediction"] == [tags for _, tags in rows]
    for (words, tags), (entity,) in zip(rows, predictions["entities"].to_pylist(), strict=True):
        inside = " ".join(word for word, tag in zip(words, tags, strict=True) if tag != "O")
        assert " ".join(words)[entity["start"] : entity["end"]] == entity["text"] == inside


@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta", "mobilebert", "gpt2", "electra"])
def test_tagging_losses_are_the_stock_models_packed_or_not(family, tmp_path):
    kind = data_of(lists.write_conll(tmp_path / "a.conll", lists.sentences(12))).kind
    torch.manual_seed(0)
    model = transformers.AutoModelForTokenClassification.from_config(
        tiny.config(family, 2, num_labels=5)
    ).eval()
    tokens = tiny.tokens([7, 3, 5])
    tokens.token_type_ids.zero_()
    mask = tokens.attention_mask
    labels = torch.randint(5, mask.shape).where(mask & (torch.arange(7) != 1), -100)
    stock = model(input_ids=tokens.input_ids, attention_mask=mask.long(), labels=labels)
    teacher = torch.randn(3, 5, 7).where(mask[:, None], -1e9)
    soft = functional.kl_div(
        (stock.logits[mask] / 2).log_softmax(1), (teacher.mT[mask] / 2).softmax(1), reduction="batchmean"
    )
    for pack in (True, False):
        logits = FeatureModel(model, pack).eval()(tokens).logits
        torch.testing.assert_close(logits.mT[mask], stock.logits[mask])
        torch.testing.assert_close(kind.loss(logits, functional.pad(labels, (0, 4), value=-100)), stock.loss)
        torch.testing.assert_close(kind.soft_loss(logits, teacher, 2, True), 4 * soft)


def test_soft_targets_of_several_labels_are_each_labels_own_sigmoid(tmp_path):
    kind = data_of(lists.write_comments(tmp_path / "a.csv", lists.comments(20)), kind="multilabel").kind
    student, teacher = torch.randn(2, 4, 3, generator=torch.Generator().manual_seed(0))
    p, q = (torch.distributions.Bernoulli(logits=logits / 3) for logits in (teacher, student))
    expected = torch.distributions.kl_divergence(p, q).sum(1).mean()
    torch.testing.assert_close(kind.soft_loss(student, teacher, 3, True), 9 * expected)
    assert kind.soft_loss(teacher + 2, teacher, 1, True) > 0.1  # which a softmax would not notice


def test_balanced_weights_are_scikit_learns_and_scale_each_rows_loss(tmp_path):
    from sklearn.utils.class_weight import compute_class_weight

    names = ["a"] * 14 + ["b"] * 4 + ["c"] * 2
    data = data_of(
        tiny.write_csv(tmp_path / "a.csv", [(f"t {n}", name) for n, name in enumerate(names)]),
        class_weights="balanced",
    )
    weights = compute_class_weight("balanced", classes=np.array(["a", "b", "c"]), y=names)
    loss = data.kind.training_loss(data.train, torch.device("cpu"))
    for index, weight in enumerate(weights):
        assert loss(torch.zeros(2, 3), torch.tensor([index] * 2)) == pytest.approx(weight * np.log(3))


def test_weights_of_tags_count_words_and_those_of_labels_the_odds(tmp_path):
    (file := tmp_path / "a.conll").write_text("a\tO\nb\tO\nc\tO\nd\tO\n\ne\tB-x\n")
    data = data_of(file, class_weights="sqrt")
    assert data.kind.class_weights(data.train) == pytest.approx([5 / 6, 10 / 6])
    rows = [("t", ["a", "b"]), ("u", ["a"]), ("v", ["a"]), ("w", ["c"]), ("x", ["c"])]
    data = data_of(
        lists.write_comments(tmp_path / "a.csv", rows),
        kind="multilabel",
        separator=",",
        class_weights="balanced",
    )
    loss = data.kind.training_loss(data.train, torch.device("cpu"))
    assert loss(torch.zeros(1, 3), torch.tensor([[1, 1, 0]])) == pytest.approx((2 / 3 + 4 + 1) * np.log(2))


@pytest.mark.parametrize("kind", ["tokens", "multilabel"])
def test_a_teachers_answers_stand_in_for_a_splits_labels(tokenizer, tmp_path, kind):
    if kind == "tokens":
        data = data_of(lists.write_conll(tmp_path / "a.conll", lists.sentences(12)))
        answers = [["B-good"] * len(words) for words, _ in lists.sentences(12)]
    else:
        data = data_of(lists.write_comments(tmp_path / "a.csv", lists.comments(20)), kind=kind)
        answers = [[1, 1, 1]] * 20
    inputs = data.kind.tokenizer(tokenizer, 12).stored(data.train, "key", tmp_path)
    labels = data.kind.labels(data.kind.labelled_by(data.train, answers), inputs, None)
    assert labels[labels >= 0].unique().tolist() == [
        data.task.labels.index("B-good") if kind == "tokens" else 1
    ]
