"""The torch modules that the shapes of task are wired into."""
