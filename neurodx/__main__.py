"""`python -m neurodx`."""

from neurodx.cli import main

if __name__ == "__main__":
    main(prog_name="neurodx")
