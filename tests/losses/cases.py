"""Every loss on hidden states with its options, all callable on one kind of random input."""

from dataclasses import dataclass, field

import torch

from kdbench import losses
from tests.losses import twins


@dataclass
class Case:
    name: str
    options: dict = field(default_factory=dict)

    def __str__(self):
        return "-".join([self.name, *(f"{key}={value}" for key, value in self.options.items())])

    def loss(self, student, teacher, mask):
        return getattr(losses, self.name)(student, teacher, mask, **self.options)

    def twin(self, student, teacher, mask):
        return getattr(twins, self.name)(student, teacher, mask, **self.options)


CASES = [
    Case("word_pair"),
    Case("word_pair", {"delta": 2, "criterion": "l2"}),
    Case("word_pair", {"delta": None, "normalize": False}),
    Case("word_pair", {"delta": None, "relation": "cosine_kl"}),
    Case("word_angle"),
    Case("word_angle", {"delta": 1, "criterion": "huber"}),
    Case("word_angle", {"delta": 2, "criterion": "l1"}),
    Case("layer_pair"),
    Case("layer_pair", {"normalize": False, "criterion": "l1"}),
    Case("layer_pair", {"relation": "cosine_kl"}),
    Case("layer_angle"),
    Case("layer_angle", {"criterion": "huber"}),
]


def states(seed, lengths=None, layers=3, widths=(6, 6)):
    """student and teacher [B, L, N, D] in float64, and mask [B, N]."""
    generator = torch.Generator().manual_seed(seed)
    lengths = torch.tensor(lengths) if lengths else torch.randint(3, 8, (4,), generator=generator)
    mask = torch.arange(lengths.max()) < lengths.unsqueeze(1)
    shape = (len(mask), layers, mask.shape[1])
    return *(torch.randn(*shape, width, generator=generator).double() for width in widths), mask


def with_gradient(function, student, *others):
    student = student.detach().clone().requires_grad_()
    value = function(student, *others)
    return value.detach(), torch.autograd.grad(value, student)[0]
