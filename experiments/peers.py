"""The older name of `rivals.py`."""

from rivals import main

if __name__ == "__main__":
    raise SystemExit(main(name="peers"))
