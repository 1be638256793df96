#!/usr/bin/env python3
"""`slicewright tune`, from a checkout."""

from _checkout import run

if __name__ == "__main__":
    run("tune")
