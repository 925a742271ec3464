"""Trims a trained model's vocabulary: its embedding table, and its tokenizer to match."""

from kdbench.models.vocabulary.trimming import smallest_vocabulary, trim_vocabulary

__all__ = ["smallest_vocabulary", "trim_vocabulary"]
