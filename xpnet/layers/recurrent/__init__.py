"""Recurrent layers: cells that take one step, and layers that run them along a sequence."""

from xpnet.layers.recurrent.bidirectional import Bidirectional
from xpnet.layers.recurrent.cells import GRUCell, LSTMCell, SimpleRNNCell, StackedRNNCells
from xpnet.layers.recurrent.rnn import RNN
from xpnet.layers.recurrent.standard import GRU, LSTM, SimpleRNN

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "Bidirectional",
    "GRUCell",
    "LSTMCell",
    "SimpleRNN",
    "SimpleRNNCell",
    "StackedRNNCells",
]
