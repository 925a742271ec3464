"""Mistakes are refused before any training, with the key and the remedy."""

import socket

import pytest
from huggingface_hub import constants

from tests.support import tiny

MISTAKES = {
    "method=ckd lamda_wr=1": "no key lamda_wr. Did you mean lambda_wr?",
    "method=ckd +lamda_wr=1": "no key lamda_wr. Did you mean lambda_wr?",
    "method=ckd lambda_wr=abc": "lambda_wr=abc: terms.word_angle.weight should be a number",
    "method=ckd lambda_wr=-1": "lambda_wr=-1: terms.word_angle.weight should be greater than or equal to 0",
    "method=ckd relation=cosine": "should be 'distance' or 'cosine_kl'",
    "method=ckd layer_map=[[0,0],[3,4]]": "[3,4] is out of range",
    "method=ckd student.layers=1": "needs 3 aligned layers",
    "temperature=0": "temperature=0: terms.soft.temperature should be greater than 0",
    "alpha=2": "alpha=2: terms.soft.weight should be",
    "task=glue/sst": "Did you mean glue/sst2?",
    "task=sst2": "Did you mean glue/sst2?",
    "task=glue/rte": "RTE/train.tsv, which does not exist",
    "data_dir=nowhere": "nowhere is not a folder. Set data_dir",
    "student.layers=40": "has only 2 layers",
    "student.layers=[1,1]": "names a layer twice",
    "student=google/electra": "set student.checkpoint",
    "student.checkpoint=./nowhere": "student.checkpoint: ./nowhere is not a folder",
    "teacher=ready teacher.checkpoint=null": "teacher.checkpoint is not set",
    "lambda_wr=1": "no chosen method (kd) has the knob lambda_wr. Leave it out, or set method=ckd",
    "-m method=finetune,kd lambda_wr=1": "no chosen method (finetune, kd) has the knob lambda_wr",
    "-m method=kd,ckd alpha=0.5": "alpha means different things",
    "lr=1e-5,2e-5": "Add -m",
    "lr=abc": "lr=abc: it should be a number",
    "lr=true": "lr=true: it should be a number",
    "lr=nan": "finite",
    "lr": "Write key=value",
    "epochs=1.5": "epochs=1.5: it should be a whole number",
    "select=first": "should be 'last' or 'best'",
    "warmup=0.1": "Did you mean train.warmup?",
    "teacher.epoch=2": "Did you mean epochs?",
    "max_length=1000": "reads 130 tokens at most",
    "+terms.word_par.weight=1": "Did you mean word_pair?",
    "+terms.soft.temprature=1": "Did you mean temperature?",
    "terms.word_pair.delta=1": "Add it with +terms.word_pair.weight=1",
    "+terms.mine.weight=1 +terms.mine._target_=os.system": "not a subclass of kdbench.Term",
    "method=finetune terms.task.weight=0": "nothing would be learnt",
    "hardware.device=cuda:99": "Use hardware=cpu",
    "wandb.mode=sometimes": "wandb.mode=sometimes",
    "-m seed=range(1000000000)": "more than 200,000 points",
    "-m task=glob(nothing*)": "task has no values",
    "--config-dir nowhere": "nowhere is not a folder",
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_on_the_command_line(bench, mistake):
    assert MISTAKES[mistake] in bench.refusal(*mistake.split())


def test_a_bad_point_refuses_the_whole_sweep(bench):
    assert "temperature=0" in bench.refusal("-m", "temperature=1,0")


@pytest.fixture
def dead_hub(monkeypatch, tmp_path):
    """Points the hub's clients at a loopback port that is ours, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{held.getsockname()[1]}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr("datasets.config.HF_ENDPOINT", address)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield


@pytest.mark.usefixtures("dead_hub")
def test_an_unreachable_hub(bench):
    assert "set teacher.checkpoint to a local folder" in bench.refusal("teacher.checkpoint=owner/name")
    assert "set data_dir (or KDBENCH_DATA)" in bench.refusal("data_dir=null")


@pytest.mark.usefixtures("dead_hub")
def test_a_dry_run_plans_without_the_hub_and_lists_what_it_skipped(bench):
    bench.defaults = []
    out = bench.launch("-m", "method=ckd", "task=glue/sst2", "lambda_wr=0.1,1,10", "dry_run=true").out
    assert "\n1 teacher run\n" in out
    assert "\n3 student runs\n" in out
    assert "the rows of glue/sst2" in out
    assert "the layers, tokenizer and head of google-bert/bert-base-uncased" in out


def test_a_ready_teacher_with_no_head(bench):
    assert "has no trained head" in bench.refusal("teacher=ready")


def test_a_ready_teacher_whose_head_was_never_trained(bench, tmp_path):
    model = tiny.classifier(id2label={0: "negative", 1: "positive"})
    model.base_model.pooler.dense.bias.data.fill_(0.1)
    message = bench.refusal("teacher=ready", f"teacher.checkpoint={tiny.save(model, tmp_path / 'model')}")
    assert "has no trained head" in message
    assert "teacher.finetune=true" in message


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("mnli", "has 2 outputs"),
        ("stsb", "has one score"),
        ("mrpc", "teacher.labels=[not_equivalent,equivalent]"),
    ],
)
def test_a_ready_teacher_with_other_classes(bench, toys, task, message):
    assert message in bench.refusal("teacher=ready", f"teacher.checkpoint={toys.ready}", f"task=glue/{task}")


def test_different_tokenizers_allow_soft_targets_but_no_token_level_term(bench, tmp_path):
    vocabulary = [*tiny.SPECIAL, *tiny.FILLER, *tiny.BAD, *tiny.GOOD]
    student = f"student.checkpoint={tiny.save_encoder(tmp_path / 'other', layers=2, vocabulary=vocabulary)}"
    assert "have different tokenizers" in bench.refusal("method=ckd", student)
    assert bench.train("method=kd", student).values("terms/soft")[0] > 0
