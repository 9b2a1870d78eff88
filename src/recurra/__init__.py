"""Turn your own file into a small, fast recurrent model."""
