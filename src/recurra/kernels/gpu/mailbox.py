"""How the parts of a team pass values to each other once a step, through global memory.

Each float32 word gives up its lowest bit to say which message it belongs to, so a reader polls the values themselves
and no fence or counter stands between two steps. Messages alternate between two boxes. That is enough, because a part
writes message n + 2 only after reading n + 1 from every part, each of which had by then read n.
The boxes start as zeros, which read as a message 0 of zeros.
"""

import triton
import triton.language as tl


@triton.jit
def box_of(mailbox_ptr: tl.tensor, team: tl.tensor, message: tl.tensor, WORDS: tl.constexpr) -> tl.tensor:
    return mailbox_ptr + (2 * team + (message & 1)).to(tl.int64) * WORDS


@triton.jit
def _stamp(message: tl.tensor) -> tl.tensor:
    return ((message + 1) >> 1) & 1


@triton.jit
def send(pointers: tl.tensor, values: tl.tensor, mask: tl.tensor, message: tl.tensor) -> None:
    tl.store(pointers, values.to(tl.int32, bitcast=True) & -2 | _stamp(message), mask, cache_modifier=".cg")


@triton.jit
def receive(
    pointers: tl.tensor, mask: tl.tensor, message: tl.tensor, COUNT: tl.constexpr, STRIDE: tl.constexpr, T: tl.constexpr
) -> tl.tensor:
    """The sum of `COUNT` tiles, once every word of them is of `message`. Zero where `mask` is false."""
    # Threads with copies of one word could disagree on whether it has come.
    tl.static_assert(pointers.numel >= 32 * T.warps)
    stamp = _stamp(message)
    total = tl.zeros(pointers.shape, tl.float32)
    missing = 1
    while missing != 0:
        stale = tl.zeros(pointers.shape, tl.int32)
        for index in tl.static_range(COUNT):
            words = tl.load(pointers + index * STRIDE, mask, None if mask is None else stamp, volatile=True)
            stale |= words ^ stamp
            values = (words & -2).to(tl.float32, bitcast=True)
            total = values if index == 0 else total + values
        missing = tl.max(stale & 1)
    return total
