"""A LoRA adapter and a classifier on a frozen MiniLM. Only those two travel."""

import csv
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModel, AutoTokenizer

BACKBONE = "sentence-transformers/all-MiniLM-L6-v2"
TOKENS = 32
TOPICS = {"1": 0, "2": 1, "3": 2, "4": 3}  # a row with any other counts as zero


class Classifier(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        backbone = AutoModel.from_pretrained(BACKBONE)
        # peft scales the adapter by lora_alpha / r. Its default of 8 would magnify the noise too.
        adapter = LoraConfig(
            r=2, lora_alpha=2, target_modules=["query", "value"], layers_to_transform=[5]
        )
        self.encoder = get_peft_model(backbone, adapter)
        self.head = torch.nn.Linear(backbone.config.hidden_size, 4)
        torch.nn.init.zeros_(self.head.weight)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        present = tokens != 0
        # With a four-axis mask, per-row gradients can be computed for many rows at once.
        mask = present[:, None, None]
        states = self.encoder(input_ids=tokens, attention_mask=mask).last_hidden_state
        return self.head((states * present[..., None]).sum(1) / present.sum(1, keepdim=True))


def load(path: Path) -> tuple[torch.Tensor, torch.Tensor]:
    # Line by line, so that a stray quote or a bad byte spoils only its own row.
    with path.open(encoding="utf-8-sig", errors="replace", newline="\n") as file:
        rows = [next(csv.reader([" ".join(line.split())])) or [""] for line in file]
    texts = [" ".join(row[1:]) for row in rows]
    # A fixed length, since padding to the longest text would let one row change the others.
    tokens = AutoTokenizer.from_pretrained(BACKBONE)(
        texts, padding="max_length", truncation=True, max_length=TOKENS, return_tensors="pt"
    )
    return tokens.input_ids, torch.tensor([TOPICS.get(row[0], -1) for row in rows])
