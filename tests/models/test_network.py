import pytest
import torch
from torch.testing import assert_close

from kdbench.models.families import FAMILIES
from kdbench.models.network import Network
from kdbench.models.packing import pack
from tests.support import tiny

LENGTHS = [3, 21, 7, 2, 9, 9, 1, 14]
LAYERS = (0, 2, 4)


def outputs_and_gradients(model, tokens, packed):
    model.zero_grad()
    features = Network(model, pack=packed)(tokens, states=True).features(LAYERS)
    (features.logits.square().sum() + features.hidden.sin().sum()).backward()
    return features.logits, features.hidden, {name: p.grad for name, p in model.named_parameters()}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("lengths", [LENGTHS, [5], [4, 4, 4]])
def test_packed_equals_padded(family, lengths):
    model, tokens = tiny.classifier(family).double().eval(), tiny.tokens(lengths)
    assert_close(outputs_and_gradients(model, tokens, True), outputs_and_gradients(model, tokens, False))


@pytest.mark.parametrize("family", [*FAMILIES, "mobilebert", "electra"])
def test_each_example_gets_what_transformers_gives(family):
    model, tokens = tiny.classifier(family).eval(), tiny.tokens(LENGTHS)
    types = {} if family == "distilbert" else {"token_type_ids": tokens.types}
    stock = model(tokens.ids, attention_mask=tokens.mask.long(), output_hidden_states=True, **types)
    features = Network(model)(tokens, states=True).features(LAYERS)

    hidden = torch.stack([stock.hidden_states[layer] for layer in LAYERS], 1)
    assert_close(features.logits, stock.logits)
    assert_close(features.hidden, hidden * tokens.mask[:, None, :, None])


def test_counted_padding_is_handed_on_but_not_attended_to():
    network, tokens = Network(tiny.classifier().eval()), tiny.tokens(LENGTHS, pad_to=32)
    features = network(tokens, states=True, count_padding=True).features((4,))
    assert features.mask.all()
    assert features.hidden[0, 0, -1].any()
    assert_close(features.logits, network(tokens).logits)


def test_features_are_fp32_under_autocast():
    activations = Network(tiny.classifier(), autocast=torch.bfloat16)(tiny.tokens(LENGTHS), states=True)
    features = activations.features(LAYERS)
    assert activations.logits.dtype == torch.bfloat16
    assert features.logits.dtype == features.hidden.dtype == torch.float32


@pytest.mark.parametrize("seed", range(10))
def test_packing_keeps_every_token_and_leaves_few_slots_empty(seed):
    lengths = (3 + 50 * torch.rand(32, generator=torch.Generator().manual_seed(seed)) ** 3).long().tolist()
    tokens = tiny.tokens(lengths, seed)
    packing = pack(tokens, width=768)
    slots = packing.slots[tokens.mask]

    assert len(slots.unique()) == sum(lengths)
    assert torch.equal(packing.ids.flatten()[slots], tokens.ids[tokens.mask])
    assert packing.ids.numel() <= 1.1 * sum(lengths)
