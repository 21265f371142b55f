"""A small pretrained encoder, as a problem for python/benchmark_kernelbench.py.

It is downloaded from Hugging Face, and encodes paragraphs of this project's manual.
"""

from pathlib import Path

import torch
import transformers

NAME = "sentence-transformers/all-MiniLM-L6-v2"
BATCH, LENGTH = 256, 128


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = transformers.AutoModel.from_pretrained(NAME, dtype=torch.float32)

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        states: torch.Tensor = self.encoder(tokens, attention_mask=mask).last_hidden_state
        return states


def get_init_inputs() -> list[object]:
    return []


def get_inputs() -> list[torch.Tensor]:
    pages = sorted((Path(__file__).parents[1] / "docs").glob("*.md"))
    paragraphs = [each for page in pages for each in page.read_text("utf-8").split("\n\n")]
    texts = [paragraphs[i] for i in torch.randint(len(paragraphs), (BATCH,)).tolist()]
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    batch = tokenizer(texts, padding="max_length", truncation=True, max_length=LENGTH)
    return [torch.tensor(batch[name]) for name in ("input_ids", "attention_mask")]
