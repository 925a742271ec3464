import json

import datasets
import numpy as np
import pytest
import torch
import yaml
from transformers import AutoTokenizer

from kdbench.errors import UserError
from kdbench.tasks.config import SpanOptions
from kdbench.tasks.data import load_split
from kdbench.tasks.kinds.catalog import kind_of
from kdbench.tasks.kinds.span_answers import decode_spans
from kdbench.tasks.kinds.windows import WindowTokenizer
from kdbench.tasks.metrics import score_spans
from kdbench.training.setup import Setup
from kdbench.training.teachers import model as model_teacher
from tests.support.hub import published
from tests.support.tasks import built_in


def oracle(windows):
    """The logits of a model that knows every window's gold tokens."""
    logits = []
    for window in windows.to_pylist():
        own = np.zeros((len(window["ids"]), 2))
        own[window["answer"], [0, 1]] = 10
        logits.append(own)
    return np.concatenate(logits)


@pytest.mark.parametrize(
    ("name", "split", "rows"),
    [
        ("squad", "train", 3807),
        ("squad", "dev", 1190),
        ("squad_v2", "train", 4719),
        ("squad_v2", "dev", 6078),
    ],
)
def test_reads_every_question(real_data, tmp_path, name, split, rows):
    version = "2.0" if name == "squad_v2" else "1.1"
    raw = (real_data / "squad" / f"{split}-v{version}.json").read_text()
    found = load_split(built_in(name, real_data), split, tmp_path)
    assert len(found) == raw.count('"question":') >= rows
    assert sum(not answers for answers in found.values("answers")) == raw.replace(" ", "").count(
        '"is_impossible":true'
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", ["google-bert/bert-base-uncased", "FacebookAI/roberta-base", "openai-community/gpt2"]
)
@pytest.mark.parametrize("name", ["squad", "squad_v2"])
def test_gold_spans_survive_encoding_and_decoding(real_data, tmp_path, model, name):
    tokenizer = AutoTokenizer.from_pretrained(published(model, weights=False).folder)
    spec = built_in(name, real_data, max_eval=400)
    task = spec.task.model_copy(update={"span": spec.task.span.model_copy(update={"max_answer_length": 60})})
    split = load_split(spec, "dev", tmp_path)
    inputs = WindowTokenizer(tokenizer, 128, task.span).stored(split, "key", tmp_path)
    answers = kind_of(task).postprocess(split.values("texts"), inputs, oracle(inputs.table))

    assert len(inputs) > 1.5 * len(split)
    for gold, predicted in zip(split.values("answers"), answers["prediction"], strict=True):
        assert gold[0]["text"].strip() in predicted if gold else predicted == ""
    # The rest are answers that end inside a token, such as 1,000 in 1,000s.
    assert kind_of(task).compute_metrics(split, answers)["exact_match"] >= 0.99


@pytest.mark.parametrize("max_length", [8, 13, 32])
@pytest.mark.parametrize("stride", [1, 5, 128])
def test_windows_cover_every_token_of_the_context(toys, max_length, stride):
    tokenizer = AutoTokenizer.from_pretrained(toys.teacher)
    encoder = WindowTokenizer(tokenizer, max_length, SpanOptions(stride=stride))
    for words in range(1, 70, 3):
        windows = encoder.in_memory([["the film is so very quite " * 2, "a " * words]]).table.to_pylist()
        assert {start for window in windows for start in window["starts"]} == set(range(0, 2 * words, 2))
        assert max(len(window["ids"]) for window in windows) <= max_length


def test_a_context_that_fits_is_encoded_as_the_tokenizer_would(toys):
    tokenizer, pair = AutoTokenizer.from_pretrained(toys.teacher), ["the film is", "so very good"]
    (window,) = WindowTokenizer(tokenizer, 32, SpanOptions()).in_memory([pair]).table.to_pylist()
    assert (window["ids"], window["types"]) == (
        tokenizer(*pair)["input_ids"],
        tokenizer(*pair)["token_type_ids"],
    )


@pytest.mark.parametrize("seed", range(20))
def test_decoding_finds_the_best_legal_span_or_none(toys, seed):
    rng, context = np.random.default_rng(seed), "the film was very good and so was a plot it is quite dull"
    options = SpanOptions(no_answer=True, null_threshold=rng.normal(-3, 2), stride=3, max_answer_length=3)
    table = (
        WindowTokenizer(AutoTokenizer.from_pretrained(toys.teacher), 12, options)
        .in_memory([["so", context]])
        .table
    )
    logits = [rng.normal(size=(len(ids), 2)) for ids in table["ids"]]
    spans = [
        (own[w["context_at"] + first, 0] + own[w["context_at"] + last, 1], context[start : w["ends"][last]])
        for w, own in zip(table.to_pylist(), logits, strict=True)
        for first, start in enumerate(w["starts"])
        for last in range(first, min(first + 3, len(w["starts"])))
    ]
    score, text = max(spans)
    abstains = min(own[0].sum() for own in logits) - score > options.null_threshold
    assert decode_spans(options, [context], table, np.concatenate(logits))["prediction"] == [
        "" if abstains else text
    ]


@pytest.mark.parametrize(
    ("gold", "predicted", "no_answer", "f1", "exact"),
    [
        (["The Cat."], "a cat", False, 1, 1),
        (["1,000 men"], "1000  Men", False, 1, 1),
        (["a-b"], "b", False, 0, 0),  # punctuation goes first, and leaves "ab"
        (["theatre"], "atre", False, 0, 0),
        (["red fox"], "red red dog", False, 0.4, 0),
        (["fox", "big red fox"], "red fox", False, 0.8, 0),
        (["fox"], "", True, 0, 0),
        ([], "", True, 1, 1),
        ([], "fox", True, 0, 0),
        (["the"], "a", False, 0, 1),  # the scripts of 1.1 and 2.0 differ on an answer with no words
        (["the"], "a", True, 1, 1),
        (["the", "fox"], "", True, 0, 0),
    ],
)
def test_scores_follow_the_official_rules(gold, predicted, no_answer, f1, exact):
    assert score_spans([gold], [predicted], no_answer) == pytest.approx({"f1": f1, "exact_match": exact})


def test_the_hub_gives_the_same_questions_as_the_files(toys, tmp_path):
    local = load_split(built_in("squad_v2", toys.data), "dev", tmp_path)
    rows = [
        {
            "id": row["id"],
            **dict(zip(("question", "context"), row["texts"], strict=True)),
            "answers": {
                "text": [a["text"] for a in row["answers"]],
                "answer_start": [a["start"] for a in row["answers"]],
            },
        }
        for row in local.table.to_pylist()
    ]
    datasets.Dataset.from_list(rows).to_parquet(tmp_path / "hub" / "dev.parquet")
    card = {
        "configs": [
            {"config_name": "squad_v2", "data_files": [{"split": "validation", "path": "dev.parquet"}]}
        ]
    }
    (tmp_path / "hub" / "README.md").write_text(f"---\n{yaml.safe_dump(card)}---\n")
    assert load_split(built_in("squad_v2", hub_id=tmp_path / "hub"), "dev", tmp_path).digest == local.digest


@pytest.mark.parametrize(
    ("answers", "message"),
    [([], "task=squad_v2"), ([{"text": "film", "answer_start": 0}], "not at character 0"), ([{}], "lacks")],
)
def test_a_bad_question_is_named(tmp_path, answers, message):
    paragraph = {"context": "a film", "qas": [{"id": "q", "question": "what", "answers": answers}]}
    (tmp_path / "squad").mkdir()
    (tmp_path / "squad/dev-v1.1.json").write_text(json.dumps({"data": [{"paragraphs": [paragraph]}]}))
    with pytest.raises(UserError, match=message):
        load_split(built_in("squad", tmp_path), "dev", tmp_path)


@pytest.mark.slow
def test_unlabelled_questions_get_the_same_spans_from_the_cache_as_from_the_teachers(
    bench, toys, monkeypatch
):
    monkeypatch.setattr(model_teacher, "_ROWS_PER_READ", 5)
    task = ("task=squad", "max_length=24", "task.span.stride=8", "max_train=4")
    first, second = (
        bench.train(*task, "method=finetune", f"student.checkpoint={model}").result["id"]
        for model in (toys.student, toys.narrow)
    )

    def labelled(teachers, *cache):
        (run,) = bench.plan(
            *task, "task.unlabeled=rest", "method=kd", f"teacher.run={teachers}", *cache
        ).students
        with Setup.from_spec(run.spec) as setup:
            labels = setup.attach(setup.load_student())[0].context.labels
            return setup.teacher.is_cached, setup.teacher.unlabeled_logits, labels

    for teachers in (first, f"[{first},{second}]"):
        is_cached, logits, labels = labelled(teachers, "cache.enabled=true")
        assert is_cached
        assert len(labels) > 12  # questions, so some have several windows
        assert len(labels[-8:].unique()) > 2
        for cache in (["cache.enabled=false"], ["cache.enabled=true", "cache.budget_gb=1e-9"]):
            is_cached, live_logits, live_labels = labelled(teachers, *cache)
            assert not is_cached
            assert logits == pytest.approx(live_logits, abs=1e-5)
            assert torch.equal(labels, live_labels)
