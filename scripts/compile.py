#!/usr/bin/env python3
"""`slicewright compile`, from a checkout."""

from _checkout import run

if __name__ == "__main__":
    run("compile")
