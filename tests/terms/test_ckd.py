import pytest
import torch
from torch.testing import assert_close

from kdbench import Features, losses
from kdbench.terms.catalog import BUILT_IN, locate
from tests.losses.cases import states


@pytest.mark.parametrize(
    ("name", "options", "implied"),
    [
        ("word_pair", {"delta": 2, "normalize": False, "criterion": "l1"}, {}),
        ("word_pair", {"relation": "cosine_kl"}, {"delta": None}),
        ("word_angle", {"delta": 2, "criterion": "huber"}, {}),
        ("layer_pair", {"relation": "cosine_kl"}, {}),
        ("layer_angle", {}, {}),
    ],
)
def test_a_term_on_its_summary_equals_the_plain_function(name, options, implied):
    student, teacher, mask = states(0, lengths=[14, 3, 7], widths=(4, 9))
    ours, theirs = (Features(mask, torch.empty(0), hidden) for hidden in (student, teacher))
    term = locate(BUILT_IN[name])(**options)
    expected = getattr(losses, name)(student, teacher, mask, **options, **implied)
    assert_close(term(ours, term.summarize(theirs), None), expected)
