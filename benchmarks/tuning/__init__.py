"""What the tuner gains, and how few trials its ranker needs."""
