"""The shares of a batch, and the terms that need no other rank's examples."""

import pytest
import torch
from torch.testing import assert_close

from kdbench.features import Features
from kdbench.terms.catalog import BUILT_IN
from kdbench.training.distributed.group import Ranks
from kdbench.training.distributed.share import _TOKEN_AXES, share_of
from tests.support.rigs import rig

COUPLED_OR_ON_LOGITS = {
    *("task", "soft", "logit_mse", "local_cka", "sample_correlation", "one_to_one", "intra_class_knn"),
    *("rkd_distance", "rkd_angle", "rd_inter_euclidean", "rd_inter_cosine"),
}
VARIANTS = [
    "mse tokens=first",
    "cosine tokens=mean layers=uniform",
    "word_pair delta=2",
    "word_pair delta=null normalize=false",
    "word_pair relation=cosine_kl",
    "word_angle delta=2",
    "layer_pair relation=cosine_kl",
    "token_correlation distance=kl",
]


@pytest.mark.parametrize("ranks", [2, 3, 8])
@pytest.mark.parametrize("examples", [1, 5, 32])
def test_each_example_goes_to_one_rank_and_the_ranks_get_equal_work(ranks, examples):
    lengths = torch.randint(3, 60, (examples,), generator=torch.Generator().manual_seed(0))
    shares = [share_of(Ranks(rank, ranks), lengths).own(torch.arange(examples)) for rank in range(ranks)]
    assert all(map(len, shares))  # a rank without an example runs another's
    assert sorted(torch.cat(shares[:examples]).tolist()) == list(range(examples))
    tokens = [int(lengths[own].sum()) for own in shares]
    assert max(tokens) - min(tokens) <= lengths.max()
    assert max(map(len, shares)) - min(map(len, shares)) <= 1


def test_every_tensor_of_the_features_is_gathered():
    tensors = {name for name, kind in Features.__annotations__.items() if "Tensor" in str(kind)}
    assert tensors - {"_derived"} == _TOKEN_AXES.keys()


@pytest.mark.slow
def test_a_term_that_says_it_is_a_mean_over_examples_is_one(bench, toys):
    cases = {f"t{index}": case.split() for index, case in enumerate([*BUILT_IN, *VARIANTS])}
    terms = (
        f"+terms.{key}.{option}"
        for key, (name, *options) in cases.items()
        for option in (f"_target_={name}", "weight=1", *options)
    )
    step, sampler = rig(bench, toys, "method=finetune", "~terms.task", "batch_size=7", *terms)
    objective, batch = step.objective, sampler.at(0).batches[0]
    assert {cases[term.name][0] for term in objective.terms if not term.is_mean} == COUPLED_OR_ON_LOGITS
    objective.terms[:] = [term for term in objective.terms if term.is_mean]
    step.student.network.eval()

    def values(group):
        objective.group = group
        return objective(step.student, step.context.teacher, batch)[1]

    whole = values(objective.group)
    for size in (3, 8):  # no rank has to ask another, so they can take turns
        parts = [values(Ranks(rank, size)) for rank in range(size)]
        means = {name: sum(part[name] for part in parts) / size for name in whole}
        assert_close(means, whole, rtol=1e-4, atol=1e-7)
