"""An LSTM over sequences in which episodes may start anywhere, without a Python loop over the steps."""

import numpy as np
import torch as th
from scipy.special import expit
from torch import nn

#: The hidden state and the cell state, each ``[layers, sequences, size]``.
State = tuple[th.Tensor, th.Tensor]
_MOST_PADDING = 128  # steps in a group. So many cost about as much as another call


def process_sequences(features: th.Tensor, state: State, starts: th.Tensor, lstm: nn.LSTM) -> tuple[th.Tensor, State]:
    """Give the outputs of sb3-contrib's ``_process_sequence``. The state that it returns is the one it was given.

    Each sequence is cut into pieces at its episodes' starts. Pieces of similar lengths are padded, and go through the
    LSTM in one call. The padding comes after a piece's steps, so it changes none of their outputs.

    :param features: ``[sequences * steps, inputs]``, one sequence after another.
    :param state: before each sequence's first step.
    :param starts: ``[sequences * steps]``, 1 where an episode starts.
    """
    n_steps = len(features) // state[0].shape[1]
    is_start = starts.cpu().numpy() > 0
    begins_a_piece = is_start.copy()
    begins_a_piece[::n_steps] = True
    firsts = np.flatnonzero(begins_a_piece)
    lengths = np.diff(firsts, append=len(features))

    outputs = []
    places = np.empty(len(features), np.int64)  # of each row in the joined outputs
    offset = 0
    for group in _groups(lengths):
        steps = np.arange(lengths[group[0]])[:, None]
        is_real = steps < lengths[group]
        rows = firsts[group] + steps * is_real
        sequences = th.as_tensor(firsts[group] // n_steps, device=features.device)
        goes_on = th.as_tensor(~is_start[firsts[group]], device=features.device)[:, None]
        hidden, cell = (part[:, sequences] * goes_on for part in state)
        output, _ = lstm(features[th.as_tensor(rows, device=features.device)], (hidden, cell))
        outputs.append(output.flatten(0, 1))
        places[rows[is_real]] = offset + np.flatnonzero(is_real)
        offset += rows.size
    return th.cat(outputs).index_select(0, th.as_tensor(places, device=features.device)), state


def _groups(lengths: np.ndarray) -> list[np.ndarray]:
    """The pieces' indices, longest first, in groups that each need little padding."""
    order = np.argsort(-lengths, kind="stable")
    groups = []
    while len(order):
        padding = np.cumsum(lengths[order[0]] - lengths[order])
        count = int(np.count_nonzero(padding <= _MOST_PADDING))
        groups.append(order[:count])
        order = order[count:]
    return groups


def is_plain(lstm: nn.Module | None) -> bool:
    """Whether :func:`step` can run it."""
    return type(lstm) is nn.LSTM and lstm.bias and not (lstm.proj_size or lstm.bidirectional or lstm.dropout)


def views(lstm: nn.LSTM) -> list[list[np.ndarray]]:
    """For each layer, NumPy views of its two weights and two biases."""
    return [[tensor.detach().numpy() for tensor in layer] for layer in lstm.all_weights]


def step(layers: list[list[np.ndarray]], inputs: np.ndarray, hidden: np.ndarray, cell: np.ndarray) -> np.ndarray:
    """One step in NumPy. It advances ``hidden`` and ``cell``, each ``[environments, layers, size]``, in place."""
    size = hidden.shape[-1]
    for index, (input_weight, hidden_weight, input_bias, hidden_bias) in enumerate(layers):
        gates = inputs.dot(input_weight.T) + hidden[:, index].dot(hidden_weight.T) + input_bias + hidden_bias
        candidate = np.tanh(gates[:, 2 * size : 3 * size])
        gates = expit(gates)
        cell[:, index] = gates[:, size : 2 * size] * cell[:, index] + gates[:, :size] * candidate
        inputs = hidden[:, index] = gates[:, 3 * size :] * np.tanh(cell[:, index])
    return inputs
