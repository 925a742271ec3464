"""Each built-in term, inside a real objective on tiny models."""

import pytest
import torch
from torch.testing import assert_close

from kdbench import Batch, losses
from kdbench.terms.catalog import BUILT_IN
from kdbench.terms.knn import IntraClassKnn
from tests.support.rigs import changed, rig, snapshot


def only(name, *options):
    settings = [f"+terms.{name}.{option}" for option in ("weight=1", *options)]
    return "method=finetune", *([] if name == "task" else ["~terms.task"]), *settings


def loss_of(step, sampler):
    return step.objective(step.student, step.context.teacher, sampler.at(0).batches[0])[0]


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_gradient_reaches_the_student_and_not_the_teacher(bench, toys, name):
    step, sampler = rig(bench, toys, *only(name))
    teacher = (
        step.context.teacher.live.runner.network.requires_grad_()
        if step.context.teacher
        else torch.nn.Identity()
    )
    loss = loss_of(step, sampler)
    loss.backward()
    assert step.student.network.blocks[0].attention.self.query.weight.grad.norm() > 0
    assert all(parameter.grad is None for parameter in teacher.parameters())
    assert_close(loss_of(*rig(bench, toys, *only(name), "speed.pack=false")), loss, rtol=1e-4, atol=1e-7)


def first(states):
    return states[:, -1, 0]


def relation(kind, heads):
    def loss(s, t, labels):
        scores = (losses.attention_scores(*[getattr(x, kind)[:, -1:]] * 2, heads) for x in (s, t))
        return losses.attention_kl(*scores, s.mask)

    return loss


def attention(features, layers):
    return losses.attention_scores(features.query[:, layers], features.key[:, layers], 4)


# From the features of every block (2 of the student, 4 of the teacher), and the labels.
EXPECTED = {
    "intra_cka": lambda s, t, y: losses.intra_cka(s.hidden[:, 0], t.hidden[:, 2], s.mask),
    "local_cka": lambda s, t, y: losses.local_cka(s.hidden[:, 0], t.hidden[:, 2], s.mask),
    "token_correlation": lambda s, t, y: losses.token_correlation(s.hidden, t.hidden[:, 1::2], s.mask),
    "sample_correlation layers=top distance=kl normalization=layer": lambda s, t, y: (
        losses.sample_correlation(s.hidden, t.hidden[:, 2:], s.mask, "kl", "layer")
    ),
    "one_to_one lambda_2=0.1": lambda s, t, y: losses.one_to_one(
        s.hidden[:, 1], t.hidden[:, 3], s.mask, 1, 0.1
    ),
    "one_to_one tokens=first": lambda s, t, y: losses.one_to_one(s.hidden[:, 1, :1], t.hidden[:, 3, :1]),
    "intra_class_knn k=2": lambda s, t, y: losses.intra_class_knn(
        s.hidden[:, 1], t.hidden[:, 3], y, s.mask, 2
    ),
    "intra_class_knn tokens=mean": lambda s, t, y: losses.intra_class_knn(
        *(x.hidden[:, -1].sum(1, True) / x.mask.sum(1)[:, None, None] for x in (s, t)), y
    ),
    "mse layers=uniform over_layers=sum": lambda s, t, y: (
        2 * losses.hidden_mse(s.hidden, t.hidden[:, 1::2], s.mask)
    ),
    "cosine": lambda s, t, y: losses.hidden_cosine(s.hidden[:, 1], t.hidden[:, 3], s.mask),
    "pkd": lambda s, t, y: losses.patient(s.hidden[:, 0, 0], t.hidden[:, 1, 0]),
    "pkd layers=last": lambda s, t, y: losses.patient(s.hidden[:, 0, 0], t.hidden[:, 2, 0]),
    "rkd_distance": lambda s, t, y: losses.rkd_distance(first(s.hidden), first(t.hidden)),
    "rkd_angle layers=penultimate tokens=all": lambda s, t, y: losses.rkd_angle(
        s.hidden[:, 0].flatten(1), t.hidden[:, 2].flatten(1)
    ),
    "logit_mse": lambda s, t, y: (s.logits - t.logits).square().mean(),
    "attention_kl": lambda s, t, y: losses.attention_kl(attention(s, [1]), attention(t, [3]), s.mask),
    "attention_mse layers=uniform over_layers=sum": lambda s, t, y: (
        2 * losses.attention_mse(attention(s, [0, 1]), attention(t, [1, 3]), s.mask)
    ),
    "value_relation": relation("value", 4),
    "query_relation relation_heads=8": relation("query", 8),
    "key_relation relation_heads=2": relation("key", 2),
}


def features_of(step, batch):
    for runner in (step.student, step.context.teacher.live.runner):
        blocks = tuple(range(1, runner.network.shape.layers + 1))
        yield runner.forward(batch.rows, True, blocks).features(blocks, attention=True)


@pytest.mark.parametrize("term", EXPECTED)
def test_a_term_is_its_loss_on_its_layers(bench, toys, term):
    step, sampler = rig(bench, toys, *only(*term.split()))
    (batch,) = sampler.at(0).batches
    assert_close(loss_of(step, sampler), EXPECTED[term](*features_of(step, batch), batch.labels))


def test_the_global_term_is_its_loss_on_its_two_memories(bench, toys):
    step, sampler = rig(bench, toys, *only("global_structure", "memory_size=5", "gamma_m=0.01"))
    term, (s, t) = step.objective.terms[0].module, features_of(step, sampler.at(0).batches[0])
    expected = losses.global_structure(
        s.hidden[:, 0], t.hidden[:, 2], term.memory, term.teacher_memory, s.mask, 0.01
    )
    assert term.memory.shape == term.teacher_memory.shape == (5, 32, 32)
    assert_close(loss_of(step, sampler), expected)


def test_the_teachers_memory_is_built_once_for_all_seeds(bench, toys, monkeypatch):
    def memories(*overrides):
        term = rig(bench, toys, "method=fsd_g", "memory_size=5", *overrides)[
            0
        ].objective.term_global_structure
        return term.teacher_memory, term.memory

    teachers, students = memories()
    assert not memories("padding=include")[0].equal(teachers)
    monkeypatch.setattr("kdbench.terms.fsd.cluster", lambda *_: pytest.fail("built again"))
    assert memories("seed=1")[0].equal(teachers)
    assert not memories("seed=1")[1].equal(students)
    assert memories("memory_init=teacher", "beta=3")[1].equal(teachers)


def test_srrl_passes_one_projection_through_the_teachers_head(bench, toys):
    step, sampler = rig(bench, toys, "method=srrl", f"student.checkpoint={toys.narrow}", "~terms.task")
    (batch,) = sampler.at(0).batches
    (s, t), model = features_of(step, batch), step.context.teacher.live.runner.network.model
    projected = step.objective.projection(first(s.hidden))
    logits = model.classifier(model.bert.pooler(projected.unsqueeze(1)))
    expected = (projected - first(t.hidden)).square().mean() + (logits - t.logits).square().mean()
    assert_close(loss_of(step, sampler), expected)


def test_masked_one_to_one_drops_the_same_units_of_both_models_anew_each_step(bench, toys, monkeypatch):
    calls = []
    monkeypatch.setattr(
        "kdbench.terms.one_to_one.one_to_one", lambda s, t, *_: calls.append((s, t)) or s.sum()
    )
    twin = f"student.checkpoint={toys.ready}"
    step, sampler = rig(bench, toys, "method=one_to_one_masked", "mask_p=0.25", twin, "lr=1e-12", "epochs=10")
    for number in range(30):
        step(sampler.at(number))
    widths = [ours.shape[-1] for ours, _ in calls]
    assert_close(*zip(*calls, strict=True))
    assert len(set(widths)) > 3
    assert sum(widths) / 30 == pytest.approx(0.25 * 32, abs=1.5)


def test_knn_bins_scores():
    states, mask = torch.arange(3.0).view(3, 1, 1), torch.ones(3, 1, dtype=torch.bool)
    batch = Batch(torch.arange(3), torch.tensor([0.59, 0.6, 0.7]))
    assert IntraClassKnn().compare(states, states, mask, batch) == 0
    assert IntraClassKnn(bin_width=0.2).compare(states, states, mask, batch) == 2


@pytest.mark.parametrize(
    "name", ["intra_cka", "token_correlation", "intra_class_knn", "mse", "attention_mse"]
)
def test_a_loss_depends_on_max_length_only_if_padding_is_included(bench, toys, name):
    def loss(*overrides):
        return loss_of(*rig(bench, toys, *only(name), *overrides)).item()

    assert loss("max_length=16") == loss("max_length=32")
    assert loss("max_length=16", "padding=include") != pytest.approx(loss("padding=include"), rel=1e-4)


@pytest.mark.parametrize(
    ("method", "own"),
    [
        ("fsd", {"term_global_structure.memory"}),
        ("knn", {"projection.weight", "projection.bias"}),
        ("ckd", set()),
    ],
)
def test_the_objectives_own_parameters_are_trained_and_checkpointed(bench, toys, method, own):
    step, sampler = rig(bench, toys, f"method={method}", f"student.checkpoint={toys.narrow}")
    before = snapshot(step.stateful()["terms"])
    step(sampler.at(0))
    assert changed(step.objective, before) == set(before) == own
