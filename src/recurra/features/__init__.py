"""Column kinds. Each fits itself to training rows, encodes a table as arrays and is stored with the model."""
