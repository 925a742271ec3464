import pytest
import torch
from torch.testing import assert_close
from transformers import AutoModelForQuestionAnswering

from kdbench.losses import attention_scores
from kdbench.models.families import FAMILIES
from kdbench.models.feature_model import FeatureModel
from kdbench.models.packing import pack
from tests.support import tiny

LENGTHS = [3, 21, 7, 2, 9, 9, 1, 14]
LAYERS = (0, 2, 4)


def outputs_and_gradients(model, tokens, packed):
    model.zero_grad()
    features = FeatureModel(model, pack=packed)(tokens, output_hidden_states=True).features(LAYERS)
    (features.logits.square().sum() + features.hidden.sin().sum()).backward()
    return features.logits, features.hidden, {name: p.grad for name, p in model.named_parameters()}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("lengths", [LENGTHS, [5], [4, 4, 4]])
def test_packed_equals_padded(family, lengths):
    model, tokens = tiny.classifier(family).double().eval(), tiny.tokens(lengths)
    assert_close(outputs_and_gradients(model, tokens, True), outputs_and_gradients(model, tokens, False))


@pytest.mark.parametrize("family", [*FAMILIES, "electra"])
def test_each_example_gets_what_transformers_gives(family):
    model, tokens = tiny.classifier(family).eval(), tiny.tokens(LENGTHS)
    types = {} if family in ("distilbert", "gpt2") else {"token_type_ids": tokens.token_type_ids}
    stock = model(
        tokens.input_ids, attention_mask=tokens.attention_mask.long(), output_hidden_states=True, **types
    )
    features = FeatureModel(model)(tokens, output_hidden_states=True).features(LAYERS)

    hidden = torch.stack([stock.hidden_states[layer] for layer in LAYERS], 1)
    assert_close(features.logits, stock.logits)
    assert_close(features.hidden, hidden * tokens.attention_mask[:, None, :, None])


def test_counted_padding_is_handed_on_but_not_attended_to():
    network, tokens = FeatureModel(tiny.classifier().eval()), tiny.tokens(LENGTHS, pad_to=32)
    features = network(tokens, output_hidden_states=True, count_padding=True).features((4,))
    assert features.mask.all()
    assert features.hidden[0, 0, -1].any()
    assert_close(features.logits, network(tokens).logits)


def test_features_are_fp32_under_autocast():
    activations = FeatureModel(tiny.classifier(), autocast=torch.bfloat16)(
        tiny.tokens(LENGTHS), output_hidden_states=True
    )
    features = activations.features(LAYERS)
    assert activations.logits.dtype == torch.bfloat16
    assert features.logits.dtype == features.hidden.dtype == torch.float32


@pytest.mark.parametrize("seed", range(10))
def test_packing_keeps_every_token_and_leaves_few_slots_empty(seed):
    lengths = (3 + 50 * torch.rand(32, generator=torch.Generator().manual_seed(seed)) ** 3).long().tolist()
    tokens = tiny.tokens(lengths, seed)
    packing = pack(tokens, width=768)
    slots = packing.slots[tokens.attention_mask]

    assert len(slots.unique()) == sum(lengths)
    assert torch.equal(packing.ids.flatten()[slots], tokens.input_ids[tokens.attention_mask])
    assert packing.ids.numel() <= 1.1 * sum(lengths)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("packed", [True, False])
def test_captured_queries_and_keys_give_the_models_own_attention(family, packed):
    model, tokens = tiny.classifier(family).eval(), tiny.tokens(LENGTHS)
    features = FeatureModel(model, pack=packed)(tokens, True, attention={1, 3}).features(
        (1, 3), attention=True
    )
    scores = attention_scores(features.query, features.key, features.heads)
    seen = tokens.attention_mask[:, None, None, None].expand_as(scores)
    probabilities = scores.masked_fill(~(seen.tril() if features.is_causal else seen), -torch.inf).softmax(-1)

    block, mask = FeatureModel(model).blocks[2], tokens.attention_mask.long()
    model.set_attn_implementation("eager")
    types = {} if family in ("distilbert", "gpt2") else {"token_type_ids": tokens.token_type_ids}
    stock = model(
        tokens.input_ids, attention_mask=mask, output_attentions=True, output_hidden_states=True, **types
    )
    entering = block.ln_1(stock.hidden_states[2]) if family == "gpt2" else stock.hidden_states[2]
    value = block.get_submodule(FAMILIES[family].qkv[-1])(entering)[..., -features.value.shape[-1] :]
    queries = tokens.attention_mask[:, None, None, :, None]
    assert_close(probabilities * queries, torch.stack(stock.attentions[0:3:2], 1) * queries)
    assert_close(features.value[:, 1], value * tokens.attention_mask.unsqueeze(-1))


def test_captured_attention_holds_no_dropout_and_leaves_no_hooks():
    model = tiny.classifier(hidden_dropout_prob=0, attention_probs_dropout_prob=0.9)
    network, tokens = FeatureModel(model), tiny.tokens(LENGTHS)
    training, evaluating = (
        network.train(mode)(tokens, True, attention={1}).features((1,), attention=True)
        for mode in (True, False)
    )
    assert not torch.allclose(training.hidden, evaluating.hidden)
    assert_close(
        (training.query, training.key, training.value), (evaluating.query, evaluating.key, evaluating.value)
    )
    assert not network.blocks[0].attention.self.query._forward_hooks


@pytest.mark.parametrize("family", FAMILIES)
def test_a_frozen_head_gives_the_logits_that_the_model_gave(family):
    network = FeatureModel(tiny.classifier(family).train())
    head = network.frozen_head()
    features = network.eval()(tiny.tokens(LENGTHS), output_hidden_states=True).features((4,))
    torch.nn.init.zeros_(list(network.model.parameters())[-1 if family == "gpt2" else -2])
    assert_close(head(features.sentence[:, 0]), features.logits)


@pytest.mark.parametrize("family", [*FAMILIES, "electra"])
def test_span_logits_are_those_of_transformers_and_give_pads_no_chance(family):
    torch.manual_seed(0)
    model, tokens = (
        AutoModelForQuestionAnswering.from_config(tiny.config(family)).eval(),
        tiny.tokens(LENGTHS),
    )
    types = {} if family in ("distilbert", "gpt2") else {"token_type_ids": tokens.token_type_ids}
    stock = model(tokens.input_ids, attention_mask=tokens.attention_mask.long(), **types)
    start, end = FeatureModel(model)(tokens).logits.unbind(1)
    assert_close(start[tokens.attention_mask], stock.start_logits[tokens.attention_mask])
    assert_close(end[tokens.attention_mask], stock.end_logits[tokens.attention_mask])
    assert not start.softmax(-1)[~tokens.attention_mask].any()
