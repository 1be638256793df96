"""Attention in blocks with a running softmax, so that its memory is linear in the length."""
