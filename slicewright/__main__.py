"""`python -m slicewright` and the `slicewright` command."""

from slicewright.pipeline.cli.app import main

if __name__ == "__main__":
    main()
