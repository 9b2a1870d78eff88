"""Recurrent layers that stand in for `torch.nn`'s, and the parts that go before and after them."""

from recurra.nn.embedding import StepEmbedding
from recurra.nn.layers import GRU, LSTM, RNN
from recurra.nn.pooling import Pooling

__all__ = ["GRU", "LSTM", "RNN", "Pooling", "StepEmbedding"]
