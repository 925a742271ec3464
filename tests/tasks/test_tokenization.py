import torch
from transformers import AutoTokenizer

from kdbench.tasks.data import load_split
from kdbench.tasks.tokenization import SplitTokenizer
from tests.support.tasks import glue


def test_batches_are_the_tokenizers_own_and_cut_rows_are_counted(toys, tmp_path):
    split = load_split(glue("mrpc", toys.data), "train", tmp_path)
    tokenizer, rows = AutoTokenizer.from_pretrained(toys.student), torch.tensor([7, 0, 31, 7])
    encoded = SplitTokenizer(tokenizer, 14).stored(split, "key", tmp_path)
    sides = [list(side) for side in zip(*split.values("texts"), strict=True)]
    expected = tokenizer(*sides, truncation=True, max_length=14, padding="max_length", return_tensors="pt")
    too_long = [len(ids) > 14 for ids in tokenizer(*sides)["input_ids"]]

    tokens = encoded.tokens(rows, pad_to=14)
    assert torch.equal(tokens.input_ids, expected["input_ids"][rows])
    assert torch.equal(tokens.token_type_ids, expected["token_type_ids"][rows])
    assert torch.equal(tokens.attention_mask, expected["attention_mask"][rows].bool())
    assert 0 < encoded.truncated_share == sum(too_long) / len(too_long) < 1
