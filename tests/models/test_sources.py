import pytest
from transformers import AutoModel

from kdbench.models import sources
from kdbench.models.sources import ModelSource, fetch


def test_the_hub_is_asked_for_a_sharded_model_only_while_a_file_is_missing(toys, tmp_path, monkeypatch):
    def download(*_):
        raise ConnectionError

    monkeypatch.setattr(sources, "_download", download)
    AutoModel.from_pretrained(toys.student).save_pretrained(tmp_path, max_shard_size="30KB")
    source = ModelSource(checkpoint="owner/name", folder=tmp_path, version="commit", on_hub=True)
    assert fetch(source, "student.checkpoint") == tmp_path
    for file in (min(tmp_path.glob("model-*")), tmp_path / "model.safetensors.index.json"):
        aside = file.rename(tmp_path / "aside")
        with pytest.raises(ConnectionError):
            fetch(source, "student.checkpoint")
        aside.rename(file)
