"""Charts. A module for each kind has its data, as plain arrays, and a `draw` that puts them on a figure."""
