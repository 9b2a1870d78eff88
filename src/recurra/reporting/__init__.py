"""Results laid out for people: tables of scores, and the one-file report."""
