"""The ranks that train one run, and what they tell each other.

Every rank runs the same code, and must call the same methods of its group in the same order. A run on one
device has a group of one, in which they do nothing.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO
from itertools import islice
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch import distributed as dist

from kdbench.errors import UserError
from kdbench.training.settings import Hardware

Item = TypeVar("Item")
Value = TypeVar("Value")
Deal = Callable[[Iterator[Any]], Iterator[tuple[Any, Any]]]  # tasks -> each, with what a rank has made of it

_DRIFT = 1e-5  # of a norm. Nodes with different processors round the same update differently
_ITEMS_PER_ROUND = 32  # of each rank. After a round they meet, and so notice if one has died


class Group:
    """The group of a run on one device, and the base of `Ranks`.

    A value that passes between ranks consists of tensors, numbers, texts, None, and plain containers of
    those. Its tensors arrive on the CPU.
    """

    rank, size = 0, 1

    @property
    def is_first(self) -> bool:
        """Whether this is rank 0, which alone writes the run's files."""
        return self.rank == 0

    def place(self, hardware: Hardware) -> Hardware:
        """Returns the run's hardware, narrowed to this rank's device and threads."""
        return hardware

    def gather(self, value: Value) -> list[Value]:
        """Returns every rank's value, in their order."""
        return [value]

    def from_first(self, produce: Callable[[], Value]) -> Value:
        """Calls `produce` on the first rank alone, and returns its value on all."""
        return produce()

    def highest(self, *numbers: int) -> Sequence[int]:
        """Returns the highest of each number over the ranks. It never waits for a GPU."""
        return numbers

    def copy_from_first(self, module: nn.Module) -> None:
        """Gives the module the first rank's parameters and buffers."""

    def require_alike(self, module: nn.Module) -> None:
        """Raises UserError if the ranks' copies of the module have drifted apart by more than rounding."""

    def mean_gradients(
        self, gradients: Sequence[Tensor | None], parameters: Sequence[Tensor]
    ) -> Sequence[Tensor | None]:
        """Returns the mean over the ranks of each parameter's gradient, which some may lack."""
        return gradients

    def map(self, work: Callable[[Item], Value], items: Sequence[Item]) -> Iterator[Value]:
        """Yields `work(item)` for all the items in order. Each is computed by one rank."""
        return map(work, items)

    def lead(self, plan: Callable[[Deal], Value], work: Callable[[Any], Any]) -> Value:
        """Runs `plan` on the first rank, and returns its value on all.

        `plan` gets a function that deals tasks out to the ranks, and each calls `work` on its own.
        """

        def deal(tasks: Iterator[Any]) -> Iterator[tuple[Any, Any]]:
            while part := list(islice(tasks, self.size)):
                yield from zip(part, work_on(self.from_first(part.copy)), strict=True)

        def work_on(tasks: list[Any]) -> list[Any]:
            return self.gather(work(tasks[self.rank]) if self.rank < len(tasks) else None)[: len(tasks)]

        outcome = [plan(deal)] if self.is_first else []
        while (tasks := self.from_first(lambda: None)) is not None:
            work_on(tasks)
        return self.from_first(outcome.pop)


ALONE = Group()


@dataclass(frozen=True)
class Ranks(Group):
    """Several ranks, over torch.distributed's default group: gloo for a CPU's tensors, NCCL for a GPU's."""

    rank: int = 0
    size: int = 2
    device: str = "cpu"
    threads: int = 1

    def place(self, hardware: Hardware) -> Hardware:
        return hardware.model_copy(update={"device": self.device, "threads": self.threads})

    def gather(self, value: Value) -> list[Value]:
        content = _encode(value)
        sizes = [int(size) for size in all_gather(torch.tensor([len(content)]))]
        padded = torch.cat([content, content.new_zeros(max(sizes) - len(content))])
        return [_decode(part[:size]) for part, size in zip(all_gather(padded), sizes, strict=True)]

    def from_first(self, produce: Callable[[], Value]) -> Value:
        values = [produce()] if self.is_first else []
        content = _encode(values)
        size = torch.tensor([len(content)])
        dist.broadcast(size, 0)
        content = content if self.is_first else content.new_empty(int(size))
        dist.broadcast(content, 0)
        value: Value = (values or _decode(content))[0]
        return value

    def highest(self, *numbers: int) -> Sequence[int]:
        values = torch.tensor(numbers, dtype=torch.long)
        dist.all_reduce(values, dist.ReduceOp.MAX)
        return values.tolist()

    @torch.no_grad()
    def copy_from_first(self, module: nn.Module) -> None:
        for tensor in (*module.parameters(), *module.buffers()):
            if tensor.numel() and tensor.layout == torch.strided:
                content = tensor.clone(memory_format=torch.contiguous_format)
                dist.broadcast(content.view(-1).view(torch.uint8), 0)
                if not content.equal(tensor):  # an expanded buffer cannot be written
                    tensor.copy_(content)

    @torch.no_grad()
    def require_alike(self, module: nn.Module) -> None:
        names, parameters = zip(*module.named_parameters(), strict=True)
        # In fp64, where the number of threads does not show.
        norms = torch.stack([parameter.norm(dtype=torch.float64) for parameter in parameters])
        first, *others = self.gather(norms.cpu())
        is_alike = torch.stack(others).isclose(first, _DRIFT, _DRIFT, equal_nan=True).all(0)
        if not is_alike.all():
            raise UserError(
                f"its ranks no longer have the same {names[int(is_alike.int().argmin())]}. A callback or a "
                "term must change the model alike on every rank, and draw only from torch's generator."
            )

    def mean_gradients(
        self, gradients: Sequence[Tensor | None], parameters: Sequence[Tensor]
    ) -> Sequence[Tensor | None]:
        means = []
        for gradient, parameter in zip(gradients, parameters, strict=True):
            mean = torch.zeros_like(parameter, memory_format=torch.contiguous_format)
            if gradient is not None:
                mean.add_(gradient, alpha=1 / self.size)
            dist.all_reduce(mean)
            means.append(mean)
        return means

    def map(self, work: Callable[[Item], Value], items: Sequence[Item]) -> Iterator[Value]:
        for start in range(0, len(items), _ITEMS_PER_ROUND * self.size):
            part = items[start : start + _ITEMS_PER_ROUND * self.size]
            by_rank = self.gather([work(item) for item in part[self.rank :: self.size]])
            yield from (by_rank[index % self.size][index // self.size] for index in range(len(part)))


def all_gather(tensor: Tensor) -> Tensor:
    """Returns the ranks' tensors [...], which have one shape, as [ranks, ...]."""
    gathered = tensor.new_empty(dist.get_world_size(), *tensor.shape)
    if tensor.numel():  # as bytes, since gloo does not know every type
        parts = gathered.view(len(gathered), -1).view(torch.uint8).unbind()
        dist.all_gather(list(parts), tensor.contiguous().view(-1).view(torch.uint8))
    return gathered


def _encode(value: Any) -> Tensor:
    torch.save(value, content := BytesIO())
    return torch.frombuffer(content.getbuffer(), dtype=torch.uint8)


def _decode(content: Tensor) -> Any:
    return torch.load(BytesIO(content.numpy().data), map_location="cpu", weights_only=True)
