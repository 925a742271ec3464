import pytest

from kdbench.errors import UserError
from kdbench.tasks.data import load_split
from tests.support.tasks import glue

CLEAN = 'sentence\tlabel\n"an open quote\t1\nn/a\t0\nnaïve\u0085 café \t1\n'


@pytest.fixture
def read(tmp_path):
    def read(content, task="sst2", **limits):
        spec = glue(task, tmp_path, **limits)
        path = tmp_path / spec.task.files.folder / "train.tsv"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_split(spec, "train", tmp_path / "cache")

    return read


def test_text_stays_as_it_is(read):
    split = read(CLEAN)
    assert list(split.values("texts")) == [['"an open quote'], ["n/a"], ["naïve\u0085 café "]]
    assert split.labels.tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip("\n"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("sentence\tlabel", "Sentence \tLABEL"),
        CLEAN.replace("\t1", "\tpositive"),
        CLEAN.replace("\n", "\t\n"),
    ],
)
def test_a_file_as_editors_save_it_gives_the_same_rows(read, saved):
    assert read(saved).digest == read(CLEAN).digest


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "no label\n", "line 5: expected 2"),
        (CLEAN + "a\ttab\t1\n", "line 5: expected 2"),
        (CLEAN + "text\t2\n", "line 5: the label '2'"),
        (CLEAN.replace("\t", ","), "must be tab-separated"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("sentence\tlabel\n", "no rows"),
        ("", "first line has nothing"),
    ],
)
def test_a_bad_file_is_refused_by_name(read, content, message):
    with pytest.raises(UserError, match=rf"train\.tsv.*{message}"):
        read(content)


def test_a_score_must_be_finite(read):
    with pytest.raises(UserError, match="line 2: the score 'nan'"):
        read("sentence1\tsentence2\tscore\na\tb\tnan\n", "stsb")


def test_a_sample_is_the_same_in_every_release(read):
    content = "sentence\tlabel\n" + "".join(f"{row}\t0\n" for row in range(10))
    sample = read(content, max_train=4)
    assert sample.rows.tolist() == [2, 4, 8, 9]
    assert list(sample.values("texts")) == [["2"], ["4"], ["8"], ["9"]]
    assert len(read(content, max_train=99)) == 10


def test_a_damaged_cache_is_rebuilt(read, tmp_path):
    digest = read(CLEAN).digest
    (cached,) = (tmp_path / "cache").rglob("*.arrow")
    cached.write_bytes(b"damaged")
    assert read(CLEAN).digest == digest
