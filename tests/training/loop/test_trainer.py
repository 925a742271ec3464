import pytest
import torch
import transformers
from torch.testing import assert_close

from kdbench.tasks.data import load_split
from kdbench.training.data.sampler import StepSampler
from kdbench.training.optim.optimizer import schedule
from kdbench.training.settings import TrainingConfig, TrainOptions
from tests.support.launching import same_weights
from tests.support.probes import adding
from tests.support.tasks import glue

EXACT = ("train.dropout=0", "teacher.train.dropout=0", "log.every=1")


def sampler(rows=48, **changes):
    settings = {"seed": 0, "lr": 1, "epochs": 2, "batch_size": 16, "max_length": 32, "select": "last"}
    return StepSampler(
        torch.arange(rows), torch.zeros(rows), TrainingConfig(**settings | changes), {}, torch.device("cpu")
    )


def test_training_equals_a_plain_pytorch_loop(bench, toys, tmp_path):
    models = ("teacher=ready", f"teacher.checkpoint={toys.ready}", f"student.checkpoint={toys.ready}")
    options = ("lr=1e-3", "epochs=2", "train.warmup=0.3", "train.weight_decay=0.1", "train.clip=0.5")
    run = bench.train("method=kd", "alpha=0.3", "temperature=2", *models, *options, *EXACT)

    teacher, student = (
        transformers.AutoModelForSequenceClassification.from_pretrained(toys.ready) for _ in range(2)
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(toys.ready)
    examples = load_split(glue("sst2", toys.data), "train", tmp_path).table
    groups = [
        {"params": [weight], "weight_decay": 0 if "bias" in name or "LayerNorm" in name else 0.1}
        for name, weight in student.named_parameters()
    ]
    optimizer = torch.optim.AdamW(groups, lr=1e-3)
    scheduler, losses = transformers.get_linear_schedule_with_warmup(optimizer, 2, 6), []
    for step in range(6):
        rows = examples.take(sampler().at(step).batches[0].rows.tolist()).to_pydict()
        inputs = tokenizer([text for (text,) in rows["texts"]], padding=True, return_tensors="pt")
        output = student(**inputs, labels=torch.tensor(rows["label"]).long())
        target = (teacher(**inputs).logits / 2).softmax(-1).detach()
        soft = torch.nn.functional.kl_div((output.logits / 2).log_softmax(-1), target, reduction="batchmean")
        loss = 0.3 * output.loss + 0.7 * 4 * soft
        loss.backward()
        torch.nn.utils.clip_grad_norm_(student.parameters(), 0.5)
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
        losses.append(loss.item())

    assert run.values("train/loss") == pytest.approx(losses, rel=1e-4)
    # A softmax ignores the keys' bias: its gradient is rounding noise, which Adam scales up to a full step.
    expected = {name: weight for name, weight in student.state_dict().items() if "key.bias" not in name}
    assert_close({name: run.weights[name] for name in expected}, expected, atol=2e-5, rtol=0)


@pytest.mark.parametrize("name", ["linear", "cosine", "constant"])
@pytest.mark.parametrize("warmup", [0, 0.1])
def test_schedules_are_those_of_transformers(name, warmup):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    theirs = transformers.get_scheduler(
        name.replace("constant", "constant_with_warmup"), optimizer, 30 * warmup, 30
    )
    ours = [schedule(TrainOptions(schedule=name, warmup=warmup), step, 30) for step in range(30)]
    assert ours == pytest.approx([theirs.lr_lambdas[0](step) for step in range(30)])


def test_each_epoch_sees_every_row_once_in_a_new_order():
    source = sampler(rows=37, batch_size=4, train={"accumulation": 3})
    first, second = (
        [row for step in steps for batch in source.at(step).batches for row in batch.rows.tolist()]
        for steps in (range(4), range(4, 8))
    )
    assert source.total_steps == 8
    assert sorted(first) == sorted(second) == list(range(37))
    assert first != second


@pytest.mark.parametrize(
    ("method", "change"), [("kd", "batch_size=4 train.accumulation=4"), ("ckd", "speed.pack=false")]
)
def test_what_should_not_change_the_training(bench, method, change):
    plain = bench.train(f"method={method}", *EXACT)
    changed = bench.elsewhere("changed").train(f"method={method}", *EXACT, *change.split())
    for key in ("train/loss", "train/grad_norm"):
        assert changed.values(key) == pytest.approx(plain.values(key), rel=1e-3)


def test_select_best_keeps_the_best_epochs_weights(bench):
    common = ("method=finetune", "lr=2e-3", "train.schedule=constant")
    best = bench.train(*common, "epochs=30", "select=best")
    scores = best.values("dev/accuracy")
    epoch = scores.index(max(scores)) + 1
    assert 1 < epoch < 30
    assert best.result["selected_epoch"] == epoch
    assert best.result["metrics"]["dev"]["accuracy"] == max(scores) > 0.8
    assert same_weights(best, bench.train(*common, f"epochs={epoch}"))


def test_a_term_of_weight_zero_is_logged_and_changes_nothing(bench):
    watched = bench.train("method=finetune", *adding("Projected", weight=0))
    assert min(watched.values("terms/projected")) > 0
    assert same_weights(watched, bench.train("method=finetune"))


def test_a_student_from_the_teacher_starts_with_its_fine_tuned_weights(bench):
    run = bench.train("student=from_teacher", "student.checkpoint=null", "student.layers=[1,3]", "lr=1e-12")
    theirs = bench.teachers()[0].weights
    expected = {name: theirs[name.replace("layer.1.", "layer.2.")] for name in run.weights}
    assert run.result["model"]["layers"] == 2
    assert_close(run.weights, expected)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_follows_fp32(bench, toys, device, precision):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    common = (
        "method=ckd",
        "teacher=ready",
        f"teacher.checkpoint={toys.ready}",
        f"hardware.device={device}",
        *EXACT,
    )
    full, mixed = (bench.train(*common, f"hardware.precision={name}") for name in ("fp32", precision))
    assert mixed.values("train/loss") != full.values("train/loss")
    assert mixed.values("train/loss") == pytest.approx(full.values("train/loss"), rel=0.05)
    assert {weight.dtype for weight in mixed.weights.values()} == {torch.float32}


def test_scoring_less_often_changes_no_weight_and_no_selection(bench):
    each = bench.train("method=finetune", "epochs=3")
    fewer = bench.elsewhere("fewer").train("method=finetune", "epochs=3", "log.score_every=2")
    best = bench.train("method=finetune", "epochs=3", "log.score_every=2", "select=best")
    assert [len(run.values("dev/accuracy")) for run in (each, fewer, best)] == [3, 2, 3]
    assert all(fewer.result[key] == each.result[key] for key in ("id", "weights_digest", "metrics"))
