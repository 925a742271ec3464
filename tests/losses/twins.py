"""Each loss as literal loops over its definition. Slow, and sharing nothing with kdbench."""

from itertools import product

import torch


def error(ours, theirs, criterion):
    gap = (ours - theirs).abs()
    return {"l1": gap, "l2": gap**2, "huber": gap**2 / 2 if gap < 1 else gap - 0.5}[criterion]


def cosine(a, b):
    return a @ b / (a.norm() * b.norm())


def kl(student_scores, teacher_scores):
    ours, theirs = student_scores.exp(), teacher_scores.exp()
    return sum(p * (p / q).log() for p, q in zip(theirs / theirs.sum(), ours / ours.sum(), strict=True))


def mean(values):
    return sum(values) / max(len(values), 1)


def soft_target(student, teacher, temperature, t_squared=True):
    divergences = [kl(s / temperature, t / temperature) for s, t in zip(student, teacher, strict=True)]
    return mean(divergences) * (temperature**2 if t_squared else 1)


def _words(student, teacher, mask):
    examples = zip(student, teacher, mask, strict=True)
    return [(s[layer, real], t[layer, real]) for s, t, real in examples for layer in range(len(s))]


def _layers(student, teacher, mask):
    return [(student[b, :, n], teacher[b, :, n]) for b, n in mask.nonzero()]


def _near(i, j, delta):
    return delta is None or abs(i - j) <= delta


def _pairs(sets, delta, relation="distance", normalize=True, criterion="huber"):
    errors = []
    for s, t in sets:
        pairs = [(i, j) for i, j in product(range(len(s)), repeat=2) if i != j and _near(i, j, delta)]
        if relation == "cosine_kl":
            for i in {i for i, _ in pairs}:
                others = [j for first, j in pairs if first == i]
                errors.append(kl(*(torch.stack([cosine(x[i], x[j]) for j in others]) for x in (s, t))))
            continue
        ours, theirs = ([(x[i] - x[j]).norm() for i, j in pairs] for x in (s, t))
        scales = (mean(ours), mean(theirs)) if normalize else (1, 1)
        errors += [error(a / scales[0], b / scales[1], criterion) for a, b in zip(ours, theirs, strict=True)]
    return sum(errors) / sum(len(s) ** 2 for s, _ in sets) if relation == "cosine_kl" else mean(errors)


def _angles(sets, delta, criterion="l2"):
    errors = []
    for s, t in sets:
        for i, j, k in product(range(len(s)), repeat=3):
            if _near(i, j, delta) and _near(k, j, delta):
                angles = (cosine(x[i] - x[j], x[k] - x[j]) for x in (s, t))
                errors.append(0 if j in (i, k) else error(*angles, criterion))
    return mean(errors)


def word_pair(student, teacher, mask, delta=10, **options):
    return _pairs(_words(student, teacher, mask), delta, **options)


def word_angle(student, teacher, mask, delta=10, **options):
    return _angles(_words(student, teacher, mask), delta, **options)


def layer_pair(student, teacher, mask, **options):
    return _pairs(_layers(student, teacher, mask), None, **options)


def layer_angle(student, teacher, mask, **options):
    return _angles(_layers(student, teacher, mask), None, **options)
