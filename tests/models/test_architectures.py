"""Every text classifier of transformers either trains and reloads as it was, or is refused with the cause."""

import pytest
import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES

from kdbench.errors import UserError
from kdbench.models.feature_model import FeatureModel
from kdbench.models.heads import output_layer
from kdbench.models.loading import load_classifier
from kdbench.models.metadata import load_metadata
from kdbench.models.saving import save_classifier
from kdbench.models.sources import local_source
from kdbench.models.tryout import try_out
from kdbench.sweep.planning.checks import check_token_types
from kdbench.tasks.kinds.classification import classification_head
from kdbench.tasks.tokenization import SplitTokenizer
from tests.support import tiny
from tests.support.architectures import tiny_body, tiny_config

REFUSED_BY_CONFIG = {
    "both an encoder and a decoder": "bart bigbird_pegasus mbart mt5 mvp plbart t5 t5gemma t5gemma2 umt5",
    "not one stack of layers": "gemma3 modernvbert perceiver qwen3_5 qwen4 ultravbert",
    "no attention": "fnet",
    "last position": "xlnet",
    "requires the detectron2 library": "layoutlmv2",
}
REFUSED_ON_TRIAL = {
    "reads the pads too": "canine nystromformer yoso",
    "every text the same logits": "mra",
    "fails on batches": "reformer tapas",
}
FEEL_PADS = {"convbert", "mobilebert"}
PAIRS = [["a good film", "so it is"], ["the plot was very dull and the cast quite poor", "it was"]]


def by_kind(causes):
    return {kind: cause for cause, kinds in causes.items() for kind in kinds.split()}


def plan(folder):
    metadata = load_metadata(local_source(folder, "tiny"), "key")
    check_token_types(metadata, 2, "key")
    return metadata


def prepare(kind, folder):
    metadata = plan(tiny.save(tiny_body(tiny_config(kind)), folder))
    model = load_classifier(metadata, folder, classification_head(("a", "b", "c")))
    tryout = None if kind == "mobilebert" else try_out(model, metadata, min(metadata.max_length, 64), "key")
    return metadata, model, tryout


@pytest.mark.parametrize(("kind", "cause"), by_kind(REFUSED_BY_CONFIG).items())
def test_an_architecture_is_refused_by_its_config(kind, cause, tmp_path):
    if kind not in transformers.CONFIG_MAPPING:
        pytest.skip("this version of transformers lacks it")
    with pytest.raises(UserError, match=cause):
        plan(tiny.save(transformers.AutoConfig.for_model(kind), tmp_path))


@pytest.mark.parametrize(("kind", "cause"), by_kind(REFUSED_ON_TRIAL).items())
def test_an_architecture_is_refused_on_trial(kind, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        prepare(kind, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind",
    sorted(
        {*MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES} - {*by_kind(REFUSED_BY_CONFIG | REFUSED_ON_TRIAL)}
    ),
)
def test_an_architecture_trains_and_reloads_with_the_same_logits(kind, tmp_path):
    metadata, model, tryout = prepare(kind, tmp_path / "base")
    assert tryout is None or tryout.feels_pads == (kind in FEEL_PADS)
    network = FeatureModel(model)
    tokens = SplitTokenizer(metadata.tokenizer, 32).in_memory(PAIRS).tokens(torch.arange(2))
    with torch.no_grad():
        before = network.eval()(tokens).logits

    optimizer = torch.optim.SGD(network.parameters(), 0.01)
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(network.train()(tokens).logits, torch.tensor([0, 2])).backward()
    optimizer.step()
    save_classifier(model, metadata.for_saving, tmp_path / "saved", 32)

    plain = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "saved")
    words = transformers.AutoTokenizer.from_pretrained(tmp_path / "saved")
    with torch.no_grad():
        after = network.eval()(tokens).logits
        for batch in [PAIRS] if kind in FEEL_PADS else [PAIRS, PAIRS[:1]]:
            inputs = words(*map(list, zip(*batch, strict=True)), padding=True, return_tensors="pt")
            torch.testing.assert_close(plain(**inputs).logits, after[: len(batch)], atol=1e-5, rtol=1e-4)
        for parameter in output_layer(plain).parameters():
            parameter.zero_()
        assert not plain(**inputs).logits.any()
    assert not torch.allclose(before, after)
