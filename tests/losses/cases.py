"""Every loss on hidden states with its options, all callable on one kind of random input."""

from dataclasses import dataclass, field

import torch

from kdbench import losses
from tests.losses import twins


def all_layers(module, student, teacher, mask):
    return student, teacher, mask


def last_layer(module, student, teacher, mask):
    return student[:, -1], teacher[:, -1], mask


def first_tokens(module, student, teacher, mask):
    real = 1 if mask is None else mask[:, :1]
    return student[:, -1, 0] * real, teacher[:, -1, 0] * real


def with_labels(module, student, teacher, mask):
    return student[:, -1], teacher[:, -1], torch.tensor([0, 0, 1, 0, 2])[: len(student)], mask


def with_memories(module, student, teacher, mask):
    generator = torch.Generator().manual_seed(0)
    memories = [torch.randn(4, 12, x.shape[-1], generator=generator) for x in (student, teacher)]
    return (
        student[:, -1],
        teacher[:, -1],
        *(x.double() if student.dtype == torch.float64 else x for x in memories),
        mask,
    )


def as_attention(module, student, teacher, mask):
    """The states serve as queries, and reversed as keys. Pads are zero, as in `Features`."""
    real = torch.tensor(True) if mask is None else mask.bool()[:, None, :, None]
    vectors = (x.where(real, 0) for x in (student, teacher))
    return *(module.attention_scores(x, x.flip(-1), 2) for x in vectors), mask


@dataclass
class Case:
    name: str
    options: dict = field(default_factory=dict)
    arguments: object = all_layers  # the function's own, from states [B, L, N, D] and their mask

    def __str__(self):
        return "-".join([self.name, *(f"{key}={value}" for key, value in self.options.items())])

    def loss(self, *inputs, module=losses):
        return getattr(module, self.name)(*self.arguments(module, *inputs), **self.options)

    def twin(self, *inputs):
        return self.loss(*inputs, module=twins)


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
    Case("intra_cka", {}, last_layer),
    Case("local_cka", {}, last_layer),
    Case("global_structure", {"gamma_m": 0.3}, with_memories),
    *(
        Case(name, {"distance": distance, "normalization": normalization})
        for name in ("token_correlation", "sample_correlation")
        for distance in ("pearson", "mse", "kl")
        for normalization in ("l2", "layer", "softmax", "none")
    ),
    Case("one_to_one", {"lambda_1": 0.7, "lambda_2": 0.2}, last_layer),
    Case("intra_class_knn", {"k": 2}, with_labels),
    Case("intra_class_knn", {"k": 9}, with_labels),
    Case("rkd_distance", {}, first_tokens),
    Case("rkd_angle", {}, first_tokens),
    Case("patient", {}, first_tokens),
    Case("hidden_mse"),
    Case("hidden_cosine"),
    Case("attention_kl", {}, as_attention),
    Case("attention_mse", {}, as_attention),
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
