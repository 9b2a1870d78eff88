"""The one trainer. It knows modules, batches and a loss, and no task."""
