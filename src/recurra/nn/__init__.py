"""Recurrent layers that stand in for `torch.nn`'s, with lengths, recurrent dropout and fused kernels."""

from recurra.nn.layers import GRU, LSTM, RNN

__all__ = ["GRU", "LSTM", "RNN"]
