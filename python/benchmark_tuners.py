"""Gives our search, Helion's tuner and Inductor's the same problems and time. See --help."""

from lora_mcts.tools.tuners.race import main

if __name__ == "__main__":
    raise SystemExit(main())
