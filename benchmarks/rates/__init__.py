"""Fits the machine model's rates to this CPU, and judges them. Run `scripts/fit_rates.py`."""
