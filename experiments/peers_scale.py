"""The older name of `rivals_scale.py`."""

from rivals_scale import main

if __name__ == "__main__":
    main(name="peers")
