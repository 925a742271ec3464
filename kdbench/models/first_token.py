"""Makes a cut sentence encoder's first token carry the text, so that a head has something to read.

Below all-MiniLM-L6-v2's last block the first token is an attention sink: after block 2 it differs
between texts by 0.3% of its length, a seventh of what dropout adds. Fine-tuning escapes that after an
epoch, but terms on hidden states hold the sink in place and leave the student at chance.
"""

import torch
from torch import nn
from transformers import PreTrainedModel

from kdbench.models.blueprint import Blueprint
from kdbench.models.families import family_of

_PROBE = "Any sentence will do, since the first token barely depends on it."


@torch.no_grad()
def average_into_first_token(model: PreTrainedModel, blueprint: Blueprint) -> None:
    """Zeroes the first token's query in the last block, so that it attends evenly to all tokens.

    This is the smallest change to the query weights that does so, and it has rank one.
    """
    family = family_of(model.config)
    assert family is not None, "planning refuses the others"
    query = model.base_model.get_submodule(
        f"{family.blocks}.{model.config.num_hidden_layers - 1}.{family.qkv[0]}"
    )
    assert isinstance(query, nn.Linear)
    ids = blueprint.tokenizer(_PROBE, return_tensors="pt", truncation=True, max_length=8)["input_ids"]
    first = model.base_model.eval()(ids, output_hidden_states=True).hidden_states[-2][0, 0]  # [D]
    query.weight -= torch.outer(query(first), first) / first.square().sum()
