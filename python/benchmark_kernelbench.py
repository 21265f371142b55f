"""Checks and times KernelBench problems under the backend, beside Inductor. See --help."""

from lora_mcts.tools.kernelbench import main

if __name__ == "__main__":
    raise SystemExit(main())
