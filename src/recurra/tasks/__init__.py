"""What each task predicts and how it is scored, with no mention of torch."""
