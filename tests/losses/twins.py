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


def _log_cka(x, y):
    """Eq. 4 and 5 of FSD, with the centring matrix written out."""
    size = len(x)
    centring = torch.eye(size, dtype=x.dtype) - 1 / size

    def hsic(a, b):
        return torch.trace(a @ a.T @ centring @ b @ b.T @ centring) / (size - 1) ** 2

    return (hsic(x, y) / (hsic(x, x) * hsic(y, y)).sqrt()).log()


def _flattened(states, mask, length):
    blank = states.new_zeros(states.shape[-1])
    return torch.stack(
        [
            torch.cat([tokens[n] if n < len(real) and real[n] else blank for n in range(length)])
            for tokens, real in zip(states, mask, strict=True)
        ]
    )


def intra_cka(student, teacher, mask):
    return mean([-_log_cka(s[real], t[real]) for s, t, real in zip(student, teacher, mask, strict=True)])


def local_cka(student, teacher, mask):
    return -_log_cka(*(_flattened(x, mask, mask.shape[1]) for x in (student, teacher)))


def global_structure(student, teacher, student_memory, teacher_memory, mask, gamma_m=1e-6):
    s, t = (_flattened(x, mask, student_memory.shape[1]) for x in (student, teacher))
    ms, mt = student_memory.flatten(1), teacher_memory.flatten(1)
    pairs = list(product(range(len(s)), range(len(ms))))
    euclidean = mean([((t[i] - mt[j]).norm() - (s[i] - ms[j]).norm()) ** 2 for i, j in pairs])
    cosines = mean([(cosine(t[i], mt[j]) - cosine(s[i], ms[j])) ** 2 for i, j in pairs])
    return gamma_m * euclidean + (1 - gamma_m) * cosines - _log_cka(mt, ms)


def pearson(x, y):
    return cosine(x - x.mean(), y - y.mean())


def _fcd(s, t, distance="pearson", normalization="l2", temperature=10):
    normalise = {
        "l2": lambda v: v / v.norm(),
        "layer": lambda v: (v - v.mean()) / v.std(correction=0),
        "softmax": lambda v: v.exp() / v.exp().sum(),
        "none": lambda v: v,
    }[normalization]
    ours, theirs = ([torch.stack([normalise(a) @ normalise(b) for b in x]) for a in x] for x in (s, t))
    if distance == "kl":
        rows = zip(ours, theirs, strict=True)
        return temperature**2 * mean([kl(a / temperature, b / temperature) for a, b in rows])
    ours, theirs = torch.cat(ours), torch.cat(theirs)
    return 1 - pearson(ours, theirs) if distance == "pearson" else (ours - theirs).square().mean()


def token_correlation(student, teacher, mask, **options):
    return sum(_fcd(s, t, **options) for s, t in _words(student, teacher, mask)) / len(student)


def sample_correlation(student, teacher, mask, **options):
    positions = [(n, real) for n, real in enumerate(mask.T) if real.sum() >= 3]
    return sum(
        mean([_fcd(student[real, layer, n], teacher[real, layer, n], **options) for n, real in positions])
        for layer in range(student.shape[1])
    )


def one_to_one(student, teacher, mask, lambda_1=1, lambda_2=0.005):
    total = 0
    for i, j in product(range(student.shape[-1]), repeat=2):
        correlation = pearson(teacher[mask][:, i], student[mask][:, j])
        total += lambda_1 * (1 - correlation) ** 2 if i == j else lambda_2 * correlation**2
    return total


def intra_class_knn(student, teacher, labels, mask, k=3):
    total = 0
    for a in range(len(student)):
        candidates = [b for b in range(len(teacher)) if labels[a] == labels[b]]
        distances = [(student[a] - teacher[b])[mask[a] & mask[b]].square().mean() for b in candidates]
        total += sum(sorted(distances)[:k])
    return total


def rkd_distance(student, teacher):
    size = len(student)
    return _pairs([(student, teacher)], None) * size * (size - 1) / size**2


def rkd_angle(student, teacher):
    return _angles([(student, teacher)], None, "huber")


def _tokens(student, teacher, mask):
    sets = _layers(student, teacher, mask)
    return [pair for s, t in sets for pair in zip(s, t, strict=True)]


def hidden_mse(student, teacher, mask):
    return mean([(s - t).square().mean() for s, t in _tokens(student, teacher, mask)])


def hidden_cosine(student, teacher, mask):
    return mean([1 - cosine(s, t) for s, t in _tokens(student, teacher, mask)])


def patient(student, teacher):
    return mean(
        [(s / s.norm() - t / t.norm()).square().mean() for s, t in zip(student, teacher, strict=True)]
    )


def attention_scores(queries, keys, heads):
    size = queries.shape[-1] // heads
    slices = [slice(head * size, (head + 1) * size) for head in range(heads)]
    return torch.stack([queries[..., part] @ keys[..., part].mT / size**0.5 for part in slices], 2)


def _attention_rows(student, teacher, mask, keys):
    keys = mask if keys is None else keys
    places = product(mask.nonzero().tolist(), range(student.shape[1]), range(student.shape[2]))
    return [
        (student[b, layer, head, n, keys[b]], teacher[b, layer, head, n, keys[b]], mask[b].sum())
        for (b, n), layer, head in places
    ]


def attention_kl(student, teacher, mask, keys=None):
    return mean([kl(s, t) for s, t, _ in _attention_rows(student, teacher, mask, keys)])


def attention_mse(student, teacher, mask, keys=None):
    rows = _attention_rows(student, teacher, mask, keys)
    return sum((s - t).square().sum() for s, t, _ in rows) / sum(counted for _, _, counted in rows)
