"""Stores the parameters of the terms with `save_parameters`, beside the run's model."""

import shutil

from safetensors.torch import save_file
from torch import Tensor

from kdbench.digests import digest_file
from kdbench.runs.store import RunFolder
from kdbench.runs.term_files import term_file, terms_folder


def write_terms(folder: RunFolder, states: dict[str, dict[str, Tensor]]) -> None:
    """Writes a file for each term. `states` go by term, and then by the tensor's name."""
    shutil.rmtree(terms_folder(folder), ignore_errors=True)
    for name, state in states.items():
        terms_folder(folder).mkdir(exist_ok=True)
        save_file(state, term_file(folder, name))


def term_digests(folder: RunFolder) -> dict[str, str]:
    """Returns the digests of those files, as `file_digests` of result.json has them."""
    files = sorted(terms_folder(folder).glob("*.safetensors"))
    return {file.relative_to(folder.path).as_posix(): digest_file(file) for file in files}
