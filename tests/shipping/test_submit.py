import csv
import json
import shutil
from statistics import mode
from zipfile import ZipFile

import pytest
from safetensors.torch import save_file

from kdbench.digests import digest_file
from tests.support import tiny

pytestmark = pytest.mark.slow

PAIR = ("sentence1", "sentence2")
NLI = {"entailment", "neutral", "contradiction"}
# Each file's spellings, as GLUE's FAQ and its data files have them.
SPELLINGS = {
    **dict.fromkeys(["CoLA", "SST-2", "MRPC", "QQP", "WNLI"], frozenset("01")),
    **dict.fromkeys(["QNLI", "RTE"], frozenset(["entailment", "not_entailment"])),
    **dict.fromkeys(["MNLI-m", "MNLI-mm", "AX"], NLI),
}


def write_test(path, columns, rows):
    path.parent.mkdir(exist_ok=True)
    lines = [(index, *[text] * len(columns)) for index, (text, _) in enumerate(tiny.reviews(rows))]
    tiny.write_csv(path, lines, ("index", *columns), delimiter="\t")


def submitted(bench, *words):
    finished = bench.call("submit", "--output-dir", bench.output_dir, *words)
    assert finished.status == 0, finished.err
    with ZipFile(bench.output_dir / "submission.zip") as archive:
        files = {name: archive.read(name).decode().splitlines() for name in archive.namelist()}
    predictions = {}
    for name, lines in files.items():
        header, *rows = csv.reader(lines, delimiter="\t")
        assert header == ["index", "prediction"]
        assert [index for index, _ in rows] == list(map(str, range(len(rows))))
        predictions[name.removesuffix(".tsv")] = [value for _, value in rows]
    return predictions, finished


def test_all_eleven_files_have_glues_names_rows_and_spellings(bench, real_data, tmp_path):
    data = shutil.copytree(real_data / "glue", tmp_path / "data/glue")
    for file in ("MNLI/test_matched.tsv", "MNLI/test_mismatched.tsv", "diagnostic/diagnostic.tsv"):
        write_test(data / file, PAIR, len(file))
    write_test(data / "QQP/test.tsv", ("question1", "question2"), 5)
    bench.launch(
        "-m", "task=glob(glue/*)", "method=finetune", f"data_dir={data.parent}", "max_train=16", "max_eval=8"
    )
    predictions, finished = submitted(bench)

    rows = {"CoLA": 1063, "SST-2": 1821, "MRPC": 1725, "STS-B": 1379, "QNLI": 5463, "RTE": 3000, "WNLI": 146}
    rows |= {"QQP": 5, "MNLI-m": 21, "MNLI-mm": 24, "AX": 25}
    assert {name: len(values) for name, values in predictions.items()} == rows
    assert all(set(predictions[name]) <= allowed for name, allowed in SPELLINGS.items())
    assert "QQP's test split has 5 rows here, but GLUE's has 390,965" in finished.err
    assert "majority class" not in finished.out

    labels = [line[-1] for line in (data / "WNLI/train.tsv").read_text().splitlines()[1:]]
    (small,) = (run for run in bench.students() if run.result["task"] == "glue/qqp")
    assert submitted(bench, small.result["id"])[0]["WNLI"] == [mode(labels)] * rows["WNLI"]


@pytest.mark.parametrize(
    ("task", "name", "bias", "expected"),
    [
        ("stsb", "STS-B", [9], "5.000"),
        ("stsb", "STS-B", [-9], "0.000"),
        ("mnli", "MNLI-m", [0, 0, 9], "contradiction"),
    ],
)
def test_outputs_are_clipped_and_spelled(bench, toys, tmp_path, task, name, bias, expected):
    run = bench.train(f"task=glue/{task}", "method=finetune")
    weights = run.weights
    weights["classifier.bias"] = weights["classifier.bias"].new_tensor(bias)
    path, record = run.folder / "model/model.safetensors", run.folder / "result.json"
    trained = digest_file(path)
    save_file({key: tensor.clone() for key, tensor in weights.items()}, path)
    record.write_text(record.read_text().replace(trained, digest_file(path)))  # else it counts as damaged
    (tmp_path / "glue").mkdir()
    for file in ("STS-B/test.tsv", "MNLI/test_matched.tsv"):
        write_test(tmp_path / "glue" / file, PAIR, 3)
    predictions, finished = submitted(bench, run.result["id"], "--data-dir", tmp_path)
    assert predictions == {name: [expected] * 3, "WNLI": ["0"] * 146}
    assert "WNLI.tsv: 146 rows of the training set's majority class" in finished.out
    assert "the zip lacks CoLA" in finished.err
    assert "WNLI" not in finished.err


def test_the_best_run_on_dev_is_chosen(bench, tmp_path):
    bench.launch("-m", "method=finetune", "seed=1,2,3")
    (tmp_path / "glue").mkdir()
    write_test(tmp_path / "glue/SST-2/test.tsv", ("sentence",), 3)
    runs = bench.students()
    for run, accuracy in zip(runs, (0.5, 0.9, 0.7), strict=True):
        result = run.result | {"metrics": {"dev": {"accuracy": accuracy}}}
        (run.folder / "result.json").write_text(json.dumps(result))
    assert runs[1].result["id"] in submitted(bench, "--data-dir", tmp_path)[1].out
    assert "one run for each task" in bench.call("submit", runs[0].folder, runs[1].folder).err
    assert (
        "no finished kd student"
        in bench.call("submit", "--output-dir", bench.output_dir, "--method", "kd").err
    )
