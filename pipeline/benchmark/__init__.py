"""Times a bundle against other engines, and finds where its time goes."""
