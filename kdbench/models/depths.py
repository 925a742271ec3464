"""How deep in a model each parameter lies, for freezing parts and for rates that decay by layer."""

from collections.abc import Collection

from torch import Tensor, nn

from kdbench.models.feature_model import FeatureModel


def depths(network: FeatureModel) -> dict[Tensor, int]:
    """Returns 0 for what comes before the blocks, its block's number from 1, or one more for the head.

    A pooler and a final norm count as the head. Tables of relative positions count as embeddings.
    """
    found: dict[Tensor, int] = {
        parameter: number
        for number, block in enumerate(network.blocks, 1)
        for parameter in block.parameters()
    }
    for parameter in network.model.base_model.parameters():
        if parameter in found:
            break
        found[parameter] = 0
    tables = dict.fromkeys(_tables(network), 0)
    return dict.fromkeys(network.parameters(), len(network.blocks) + 1) | tables | found


def rate_scales(network: FeatureModel, decay: float) -> dict[Tensor, float]:
    """Returns each parameter's share of the rate: 1 in the head, and `decay` times less at each step down."""
    head = len(network.blocks) + 1
    return {parameter: decay ** (head - depth) for parameter, depth in depths(network).items()}


def freeze(network: FeatureModel, parts: Collection[str | int]) -> None:
    """Stops the training of `embeddings`, `encoder`, `head`, or blocks by their numbers."""
    frozen = _tables(network) if "embeddings" in parts else []
    if set(parts) - {"embeddings"}:
        head = len(network.blocks) + 1
        for parameter, depth in depths(network).items():
            if depth in parts or ("head" if depth == head else "encoder") in parts:
                frozen.append(parameter)
    for parameter in frozen:
        parameter.requires_grad_(False)


def _tables(network: FeatureModel) -> list[Tensor]:
    tables = (module for module in network.modules() if isinstance(module, nn.Embedding))
    return [parameter for table in tables for parameter in table.parameters()]
