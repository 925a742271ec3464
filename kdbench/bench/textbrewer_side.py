"""TextBrewer's own training loop, on the same models and batches."""

import os
from collections.abc import Iterator
from contextlib import redirect_stderr, suppress
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from kdbench.bench.turns import Record
from kdbench.bench.workload import TEMPERATURE, Workload
from kdbench.training.backend.devices import AUTOCAST, choose_device
from kdbench.training.backend.matmul import drop_inherited_kernel_limit, reset_matmul_precision

_NEVER = 10**9  # steps, so that it neither ends nor saves


class _NoMoreTurnsError(Exception):
    pass


def textbrewer_loop(workload: Workload, pad_to: int | None, turns: Iterator[int], record: Record) -> None:
    """Takes one step of TextBrewer's distiller in each turn, padded to `pad_to` or to the longest row."""
    import textbrewer

    spec, hardware = workload.spec, workload.spec.context.hardware
    assert spec.teacher is not None
    assert spec.model.source is not None
    device, cache = choose_device(hardware), spec.context.output_dir / "cache"
    # As `use_hardware` does, but on stock PyTorch, as its users have it: no tuned allocator or oneDNN.
    torch.set_num_threads(hardware.threads or torch.get_num_threads())
    drop_inherited_kernel_limit()
    reset_matmul_precision(device, hardware)
    tokens_of = workload.batches()

    def batch(number: int) -> dict[str, Tensor | None]:
        tokens = tokens_of(number, pad_to)
        return {
            "input_ids": tokens.input_ids,
            "token_type_ids": tokens.token_type_ids,
            "attention_mask": tokens.attention_mask.long(),
        }

    def batches() -> Iterator[dict[str, Tensor | None]]:
        yield from map(batch, turns)
        raise _NoMoreTurnsError

    def adaptor(given: dict[str, Tensor], output: Any) -> dict[str, Any]:
        return {
            "logits": output.logits,
            "hidden": output.hidden_states,
            "inputs_mask": given["attention_mask"],
        }

    teacher, student = (
        transformers.AutoModelForSequenceClassification.from_pretrained(
            source.folder, output_hidden_states=True, use_kernels=False
        ).to(device)
        for source in (spec.teacher.source, spec.model.source)
    )
    matches = [
        {"layer_S": layer, "layer_T": 2 * layer, "feature": "hidden", "loss": "hidden_mse", "weight": 1}
        for layer in range(1, student.config.num_hidden_layers + 1)
    ]
    distiller = textbrewer.GeneralDistiller(
        textbrewer.TrainingConfig(device=device, output_dir=str(cache), ckpt_steps=_NEVER),
        textbrewer.DistillationConfig(
            temperature=TEMPERATURE, kd_loss_type="ce", intermediate_matches=matches
        ),
        teacher,
        student,
        adaptor,
        adaptor,
    )
    # Its own mixed precision needs NVIDIA's apex, so its loss is computed under autocast instead.
    if dtype := AUTOCAST[hardware.precision]:
        distiller.train_on_batch = torch.autocast(device.type, dtype)(distiller.train_on_batch)
    with torch.no_grad():
        first = {name: tensor.to(device) for name, tensor in batch(0).items() if tensor is not None}
        # Its soft loss is a cross-entropy, which is the KL divergence plus the teacher's entropy.
        entropy = torch.special.entr((teacher(**first).logits / TEMPERATURE).softmax(-1)).sum(-1).mean()
        record.loss = (distiller.train_on_batch(first, {})[0] - entropy).item()
    optimizer = torch.optim.AdamW(student.parameters(), spec.training.lr, weight_decay=0, fused=True)
    with (
        distiller,
        Path(os.devnull).open("w") as nowhere,
        redirect_stderr(nowhere),
        suppress(_NoMoreTurnsError),
    ):
        distiller.train(optimizer, batches(), num_steps=_NEVER, max_grad_norm=spec.training.train.clip)
