import pytest
import torch

from kdbench.models.heads import output_layer
from tests.support import tiny


@pytest.mark.parametrize("outputs", [1, 3, 32])  # 32 is also the width
@pytest.mark.parametrize("family", ["bert", "xlm-roberta", "distilbert", "electra", "gpt2"])
def test_the_output_layer_is_the_one_that_scales_the_logits(family, outputs):
    model = tiny.classifier(family, layers=1, num_labels=outputs)
    layer, ids = output_layer(model), tiny.tokens([5, 5]).input_ids
    assert model.training

    before = model.eval()(ids).logits
    for parameter in layer.parameters():
        parameter.data *= 3
    torch.testing.assert_close(model(ids).logits, 3 * before)
