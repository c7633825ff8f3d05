"""Forward-backward for one sentence pair in one direction of the HMM.

The hidden state is the position of the last word that gave anything: 0 at the start, and kept
while NULL gives. Only live cells can be entered, so a step costs one short dot product per live
cell instead of a whole matrix. Every step is rescaled to sum to 1, so nothing underflows.
"""

from typing import NamedTuple

import numpy as np

from kaname.arrays import Array
from kaname.kernels import at, kernel
from kaname.lanes import WIDTH, load, splat, store, total

TINY = np.float32(1e-15)  # keeps decayed states clear of denormal floats, which are slow


class Trellis(NamedTuple):
    """Word n of `length` may come from `giver[start[n] : start[n + 1]]`, positions from 1."""

    start: Array
    giver: Array
    emission: Array
    null_emission: Array
    posterior: Array

    @staticmethod
    def empty(longest: int) -> Trellis:
        cells = longest * longest
        return Trellis(
            np.zeros(longest + 2, np.int32),
            np.zeros(cells, np.int32),
            np.zeros(cells, np.float32),
            np.zeros(longest, np.float32),
            np.zeros(cells, np.float32),
        )


class Moves(NamedTuple):
    """Flat square tables with rows of `stride` floats, a row being indexed by the state left."""

    stride: int
    weight: Array  # a row per state entered; the row after the last word is the sentence's end
    share: Array  # a row per giver's length: 1 / the weight of all moves, and 0 for padding
    usage: Array  # like weight: the expected number of such moves, divided by their weight
    forward: Array  # scratch, a row per word
    backward: Array  # scratch, two rows
    scale: Array  # scratch, one float per word

    @staticmethod
    def of(jump: Array, longest: int) -> Moves:
        stride = (longest // WIDTH + 2) * WIDTH
        weight = jump[jump_index(stride, len(jump))].astype(np.float32)
        reachable = np.cumsum(weight, axis=0) - weight[0]
        share = np.tril(1 / np.maximum(reachable, TINY)).astype(np.float32)
        usage, forward = np.zeros((2, stride * stride), np.float32)
        scratch = np.zeros(2 * stride, np.float32), np.zeros(stride, np.float32)
        return Moves(stride, weight.ravel(), share.ravel(), usage, forward, *scratch)

    def jump_counts(self, jumps: int) -> Array:
        return np.bincount(jump_index(self.stride, jumps).ravel(), self.usage * self.weight, jumps)


def jump_index(states: int, jumps: int) -> Array:
    """For each state entered and state left: their distance, counted from the middle jump."""
    state = np.arange(states)
    return np.clip(state[:, None] - state + jumps // 2, 0, jumps - 1)


@kernel
def forward_backward(trellis: Trellis, length: int, givers: int, moves: Moves) -> float:
    """Fill in the posteriors, add to the usage of moves, and return the log-likelihood."""
    start, giver, emission, null_emission, posterior = trellis
    stride, weight, share, usage, forward, backward, scale = moves
    shares, end = givers * stride, (givers + 1) * stride
    states = range(0, givers + 1, WIDTH)

    # Row n of `forward` is the state before word n, already multiplied by its share.
    for s in states:
        store(forward, s, splat(0))
    forward[0] = share[shares]
    likelihood, product = 0.0, 1.0
    for n in range(length):
        before, after = n * stride, (n + 1) * stride
        mass = null_emission[n]
        for cell in range(start[n], start[n + 1]):
            row = giver[at(cell)] * stride
            arriving = splat(0)
            for s in states:
                arriving = arriving + load(forward, before + s) * load(weight, row + s)
            posterior[at(cell)] = total(arriving) * emission[at(cell)]
            mass += posterior[at(cell)]
        scale[n] = np.float32(1) / mass
        product *= mass
        if product < 1e-200:
            likelihood, product = likelihood + np.log(product), 1.0
        staying = splat(null_emission[n] * scale[n])
        for s in states:
            kept = load(forward, before + s) * staying
            store(forward, after + s, kept + load(share, shares + s) * splat(TINY))
        for cell in range(start[n], start[n + 1]):
            posterior[at(cell)] *= scale[n]
            state = giver[at(cell)]
            forward[at(after + state)] += posterior[at(cell)] * share[at(shares + state)]

    ending = splat(0)
    for s in states:
        ending = ending + load(forward, length * stride + s) * load(weight, end + s)
    closing = splat(np.float32(1) / total(ending))
    for s in states:
        store(backward, s, load(weight, end + s) * load(share, shares + s) * closing)
        store(usage, end + s, load(usage, end + s) + load(forward, length * stride + s) * closing)

    later, earlier = 0, stride
    for n in range(length - 1, -1, -1):
        staying = splat(null_emission[n] * scale[n])
        for s in states:
            left, leaving = load(forward, n * stride + s), splat(0)
            for cell in range(start[n], start[n + 1]):
                state = giver[at(cell)]
                onward = splat(emission[at(cell)] * scale[n] * backward[at(later + state)])
                row = state * stride + s
                leaving = leaving + load(weight, row) * onward
                store(usage, row, load(usage, row) + left * onward)
            kept = load(backward, later + s) * staying
            store(backward, earlier + s, kept + (leaving + splat(TINY)) * load(share, shares + s))
        for cell in range(start[n], start[n + 1]):
            posterior[at(cell)] *= backward[at(later + giver[at(cell)])]
        later, earlier = earlier, later
    return likelihood + np.log(product)
