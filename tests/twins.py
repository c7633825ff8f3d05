"""Each method as its definition reads, in plain Python."""

import itertools
from collections import Counter, defaultdict
from fractions import Fraction
from math import prod


def extract(source, target, links, longest=7):
    def spans(words):
        ends = itertools.combinations(range(len(words) + 1), 2)
        return [range(start, end) for start, end in ends if end - start <= longest]

    for left, right in itertools.product(spans(source), spans(target)):
        touching = [(j in left, i in right) for j, i in links if j in left or i in right]
        if touching and all(a and b for a, b in touching):
            yield " ".join(source[j] for j in left), " ".join(target[i] for i in right)


def pivot(instances):
    """For each ordered pair of phrases, each pivot's term of equation 1."""
    joint = Counter(instances)
    of_phrase, of_pivot = Counter(e for e, _ in instances), Counter(f for _, f in instances)
    terms = defaultdict(dict)
    for (e1, f), (e2, other) in itertools.product(joint, joint):
        if f == other:
            terms[e1, e2][f] = Fraction(joint[e1, f] * joint[e2, f], of_phrase[e1] * of_pivot[f])
    return terms


def hmm_posteriors(emission, null, jump):
    """Sum over every alignment. `emission[n][i]` is for giver i + 1, and None stands for NULL."""
    givers = range(1, len(emission[0]) + 1)

    def move(left, entered):
        return jump(entered - left) / sum(jump(i - left) for i in givers)

    def weight(path):
        state, factors = 0, []
        for n, giver in enumerate(path):
            factors.append(move(state, giver) * emission[n][giver - 1] if giver else null[n])
            state = giver or state
        return prod(factors) * move(state, len(givers) + 1)

    paths = {p: weight(p) for p in itertools.product([None, *givers], repeat=len(emission))}
    return [
        [sum(w for p, w in paths.items() if p[n] == i) / sum(paths.values()) for i in givers]
        for n in range(len(emission))
    ]


def ibm2(corpus, model1_passes=5, model2_passes=5):
    """For each (generated, giving) sentence pair: every word's weight for NULL and each giver."""
    t, a = defaultdict(lambda: 1.0), {}
    for n in range(model1_passes + model2_passes):
        pair_counts, place_counts, weights = Counter(), Counter(), []
        for words, givers in corpus:
            weights.append([])
            for j, word in enumerate(words):
                places = [((len(givers), j, i), giver) for i, giver in enumerate([None, *givers])]
                row = [max(t[word, g], 1e-7) * max(a.get(place, 1), 1e-7) for place, g in places]
                weights[-1].append(row)
                for (place, giver), weight in zip(places, row, strict=True):
                    pair_counts[word, giver] += weight / sum(row)
                    place_counts[place] += weight / sum(row)
        totals = Counter()
        for (_, giver), count in pair_counts.items():
            totals[giver] += count
        t = {pair: count / totals[pair[1]] for pair, count in pair_counts.items()}
        a = dict(place_counts) if n >= model1_passes else {}
    return weights
