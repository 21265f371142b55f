"""Times a .cu file beside PyTorch. See --help."""

from lora_mcts.benchmark import main

if __name__ == "__main__":
    raise SystemExit(main())
