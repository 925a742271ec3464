import pytest

from kdbench.errors import UserError
from kdbench.terms.layer_maps import align


@pytest.mark.parametrize(
    ("layers", "student", "pairs"),
    [
        ("gcd", 6, "0<-0, 1<-2, 2<-4, 3<-6, 4<-8, 5<-10, 6<-12"),
        ("gcd", 8, "0<-0, 2<-3, 4<-6, 6<-9, 8<-12"),
        ("uniform", 3, "1<-4, 2<-8, 3<-12"),
        ("full", 3, "0<-0, 1<-4, 2<-8, 3<-12"),
        ("top", 3, "1<-10, 2<-11, 3<-12"),
        ("bottom", 3, "1<-1, 2<-2, 3<-3"),
        ("skip", 6, "1<-2, 2<-4, 3<-6, 4<-8, 5<-10"),
        ("below_last", 6, "1<-7, 2<-8, 3<-9, 4<-10, 5<-11"),
        ("last", 3, "3<-12"),
        ("penultimate", 6, "5<-11"),
        ([(0, 0), (2, 7)], 3, "0<-0, 2<-7"),
    ],
)
def test_pairs_with_a_teacher_of_12_layers(layers, student, pairs):
    assert str(align(layers, student, 12)) == pairs


def test_without_a_common_divisor_the_layers_are_evenly_spaced_and_it_is_said():
    alignment = align("gcd", 5, 12)
    assert alignment.teacher == (0, 2, 5, 7, 10, 12)
    assert "evenly spaced" in str(alignment)


@pytest.mark.parametrize("pair", [(4, 1), (1, 13), (-1, 1)])
def test_a_pair_out_of_range_is_refused(pair):
    with pytest.raises(UserError, match="out of range"):
        align([pair], 3, 12)
