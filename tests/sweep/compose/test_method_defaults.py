"""Each method's objective and training, as its paper or its released code has them."""

import pytest

from kdbench.sweep.compose.composer import ConfigComposer
from kdbench.training.objective import formula
from tests.support import tiny

KD = "0.5*task + 0.5*soft(temperature=5)"
RELATIONS = " + ".join(f"1*{kind}_relation(relation_heads=48)" for kind in ("query", "key", "value"))
USUAL = {"seed": 0, "lr": 5e-5, "epochs": 3, "batch_size": 32, "max_length": 128, "select": "last"}

# Options at a term's own defaults are not spelt out; tests/terms holds those.
DEFAULTS = {
    "finetune": ("1*task", {}),
    "kd": (KD, {}),
    "ckd": (
        "0.1*task + 0.9*soft(temperature=3, t_squared=False)"
        " + 10*word_pair + 10*word_angle + 10*layer_pair + 10*layer_angle",
        {"lr": 4e-5, "epochs": 4, "select": "best"},
    ),
    "fsd": (f"{KD} + 1*intra_cka + 1*local_cka + 0.1*global_structure", {}),
    "fsd_i": (f"{KD} + 1*intra_cka", {}),
    "fsd_l": (f"{KD} + 1*local_cka", {}),
    "fsd_g": (f"{KD} + 0.1*global_structure", {}),
    "fsd_il": (f"{KD} + 1*intra_cka + 1*local_cka", {}),
    "fcd": (
        "1*task + 0.4*token_correlation + 0.4*sample_correlation",
        {"lr": 2e-5, "epochs": 5, "train": {"schedule": "cosine", "warmup": 0.1}},
    ),
    "one_to_one": ("0.5*task + 0.005*one_to_one", {"batch_size": 16}),
    "one_to_one_masked": ("0.5*task + 0.005*one_to_one(mask_p=0.8)", {"batch_size": 16, "epochs": 5}),
    "knn": (
        "0.01*intra_class_knn + 0.5*soft(temperature=5) + 0.5*task",
        {"lr": 3e-5, "epochs": 5, "select": "best"},
    ),
    "mse": ("0.5*task + 0.5*mse", {}),
    "cosine": ("0.5*task + 0.5*cosine", {}),
    "pkd": (f"{KD} + 100*pkd", {}),
    "rkd": (f"{KD} + 25*rkd_distance + 50*rkd_angle", {}),
    "distilbert": ("5*soft(temperature=2) + 2*task + 1*cosine", {}),
    "minilm": ("1*task + 1*attention_kl + 1*value_relation", {}),
    "minilm_v2": (f"1*task + {RELATIONS}", {}),
    "mobilebert": (f"{KD} + 1*mse(layers=uniform) + 1*attention_kl(layers=uniform)", {}),
    "srrl": ("1*task + 1*feature(tokens=first, project=always) + 1*teacher_head", {}),
    "tinybert": (
        "intermediate: 1*attention_mse(layers=uniform, over_layers=sum)"
        " + 1*mse(layers=full, over_layers=sum, project=always); then 1*soft",
        {"lr": 3e-5},
    ),
    "theseus": ("1*task", {"lr": 2e-5}),
    "metadistil": ("0.5*task + 0.5*logit_mse + 100*pkd", {}),
    "reptile": (KD, {}),
    "compress": (
        "1*soft(temperature=2) + 100*kept_states",
        {"lr": 2e-4, "epochs": 6, "train": {"warmup": 0.1, "dropout": 0, "freeze": ("embeddings",)}},
    ),
    "recommended": (
        "0.5*task + 0.5*soft(temperature=2) + 10*cosine(layers=uniform)",
        {"lr": 2e-4, "epochs": 8, "train": {"warmup": 0.1, "dropout": 0}},
    ),
}
STEPS = {
    "theseus": {"replace_p": 0.3, "replace_slope": 0.0006},
    "metadistil": {"teacher_lr": 1e-5, "quiz_share": 0.1},
    "reptile": {"teacher_lr": 5e-5, "layers": "uniform"},
}
PHASES = {"tinybert": [{"epochs": 10, "lr": 5e-5, "schedule": "constant", "warmup": 0}]}


@pytest.mark.parametrize("method", ConfigComposer.open().options("method"))
def test_a_methods_defaults(bench, tmp_path, method):
    model = tiny.save_encoder(tmp_path / "model", width=48)
    bench.defaults = [
        "task=demo",
        f"teacher.checkpoint={model}",
        f"student.checkpoint={model}",
        "student.layers=2",
    ]
    (run,) = bench.plan(f"method={method}").students
    spec, (objective, training) = run.spec, DEFAULTS[method]

    assert formula(spec.terms) == objective
    assert spec.training.model_dump(exclude_defaults=True) == USUAL | training
    assert (spec.step and vars(spec.step.instantiate())) == STEPS.get(method)
    assert [phase.model_dump() for phase in spec.phases.values()] == PHASES.get(method, [])
