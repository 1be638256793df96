"""Benchmarks of the engine. scripts/benchmark_engine.py runs them."""
