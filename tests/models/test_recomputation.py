"""Gradient checkpointing and the parameters' depths, in every family."""

import pytest
import torch

from kdbench.features import Tokens
from kdbench.models.depths import depths
from kdbench.models.families import FAMILIES
from kdbench.models.feature_model import FeatureModel
from kdbench.models.recomputation import recompute_blocks
from tests.models.test_every_family import model_of

LENGTHS = torch.tensor([3, 11, 7, 2])


def gradients(form, recomputes, captures, **options):
    """With dropout. Also the bytes that the forward pass keeps."""
    network, kept = FeatureModel(model_of(form), **options).train(), []
    if recomputes:
        recompute_blocks(network)
    elif network.family.relative:  # as a replaced `forward` does, this keeps all of DeBERTa's positions
        vars(network.blocks[0])["forward"] = network.blocks[0].forward
    torch.manual_seed(0)
    mask = torch.arange(11) < LENGTHS[:, None]
    tokens = Tokens(
        torch.randint(5, 20, mask.shape).where(mask, network.model.config.pad_token_id), None, mask
    )
    with torch.autograd.graph.saved_tensors_hooks(
        lambda own: kept.append(own.nbytes) or own, lambda own: own
    ):
        activations = network(tokens, captures, attention=(1, 2) * captures)
    loss = activations.logits.square().sum()
    if captures:
        features = activations.features((1, 2), True)
        loss = loss + features.hidden.sin().mean() + (features.query * features.key * features.value).mean()
    loss.backward()
    return [parameter.grad for parameter in network.parameters()], sum(kept)


@pytest.mark.parametrize(
    ("form", "captures", "options"),
    [(form, captures, {}) for form in FAMILIES for captures in (False, True)]
    + [("bert", True, {"pack": False}), ("gpt2", True, {"pack": False}), ("bert", True, {"varlen": True})],
)
def test_recomputed_blocks_give_the_same_gradients_and_keep_less(form, captures, options):
    (plain, all_kept), (recomputed, kept) = (gradients(form, on, captures, **options) for on in (False, True))
    rounding = 1e-5 if form == "gpt2" else 0  # its cache copies the keys into another layout
    torch.testing.assert_close(recomputed, plain, atol=rounding, rtol=0)
    assert kept < 0.7 * all_kept


@pytest.mark.parametrize("form", FAMILIES)
def test_the_tokens_lie_lowest_and_the_logits_highest(form):
    network = FeatureModel(model_of(form))
    found, base = depths(network), set(network.model.base_model.parameters())
    assert found[network.model.get_input_embeddings().weight] == 0
    assert {depth for own, depth in found.items() if own not in base} == {len(network.blocks) + 1}
    assert set(found.values()) == set(range(len(network.blocks) + 2))
