"""Spares the optimiser the rows of the embedding table that training never meets.

Such a row never has a gradient, so Adam's moments stay 0 and only weight decay moves it. SST-2 meets a third
of BERT's rows, and the table is most of a small student.
"""

import torch
from torch import Tensor, nn


class SparseEmbeddingUpdate:
    """A compact copy, `rows`, of an embedding table. The optimiser updates it, and the table follows."""

    def __init__(self, embedding: nn.Embedding, vocabulary: Tensor) -> None:
        """Copies the rows of `vocabulary`, which holds every id that can occur, each once."""
        embedding.sparse = True  # its gradient is then the batch's rows alone
        self.table, self.ids = embedding.weight, vocabulary
        self.rows = self.table.detach()[vocabulary].requires_grad_()
        self._row_of_id = torch.full((len(self.table),), -1)  # any other id fails loudly
        self._row_of_id[vocabulary] = torch.arange(len(vocabulary))
        self._gradient, self._touched = torch.zeros_like(self.rows), vocabulary[:0]

    def take_gradient(self) -> None:
        """Moves the table's sparse gradient to `rows`."""
        if (sparse := self.table.grad) is not None:
            self._gradient.index_fill_(0, self._touched, 0)
            self._touched = self._row_of_id[sparse._indices()[0]]
            self.rows.grad = self._gradient.index_add_(0, self._touched, sparse._values())
            self.table.grad = None

    @torch.no_grad()
    def write_back(self, decay: float) -> None:
        """Decays the whole table, and copies the updated `rows` into it."""
        if decay:
            self.table.mul_(1 - decay)
        self.table.index_copy_(0, self.ids, self.rows)

    @torch.no_grad()
    def read(self) -> None:
        """Copies `rows` from the table again, after the model's weights were loaded."""
        self.rows.copy_(self.table[self.ids])
