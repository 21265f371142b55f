"""Checks a .cu file as the grader does. See --help."""

from lora_mcts.check import main

if __name__ == "__main__":
    raise SystemExit(main())
