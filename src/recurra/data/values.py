"""A column's cells as text, labels, numbers or times. `col` is the frame's own name, as `Table.column` gives it."""

from recurra.data.numbers import as_numbers, is_numeric
from recurra.data.text import as_labels, as_text
from recurra.data.times import as_times, is_time

__all__ = ["as_labels", "as_numbers", "as_text", "as_times", "is_numeric", "is_time"]
