"""Trains a click model from a Spark folder that is partitioned by day, with string ids."""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import torch

import fastrec
from fastrec import Fixed, Hash, Lookup, Partition, VarLen


def write_logs(folder: Path) -> None:
    """Users click on items of the genre that they have seen before."""
    rng = np.random.default_rng(0)
    for day in range(1, 8):
        (folder / f"day={day}").mkdir()
        with fastrec.Writer(folder / f"day={day}/part-00000.tfrecord") as writer:
            for _ in range(2000):
                user, item = rng.integers(1000), rng.integers(200)
                seen = rng.integers(50, size=rng.integers(1, 20)) * 4 + user % 4
                writer.write(
                    {
                        "user": f"user-{user}",
                        "item": f"item-{item}",
                        "history": [f"item-{n}" for n in seen],
                        "clicked": item % 4 == user % 4,
                    }
                )


def frequent_items(folder: Path) -> list[bytes]:
    counts: Counter[bytes] = Counter()
    for batch in fastrec.Reader(folder / "day=[1-6]", {"history": VarLen("bytes")}).scan():
        counts.update(batch["history"].values)
    return [item for item, count in counts.most_common() if count >= 5]


class Ranker(torch.nn.Module):
    def __init__(self, users: int, items: int) -> None:
        super().__init__()
        self.user_bias = torch.nn.Embedding(users, 1)
        self.item = torch.nn.Embedding(items, 8)
        self.history = torch.nn.EmbeddingBag(items, 8, include_last_offset=True)

    def forward(self, batch: dict) -> torch.Tensor:
        taste = self.history(batch["history"].values, batch["history"].row_splits)
        return (taste * self.item(batch["item"])).sum(1) + self.user_bias(batch["user"])[:, 0]


with tempfile.TemporaryDirectory() as root:
    write_logs(Path(root))
    items = frequent_items(Path(root))
    schema = {
        "day": Partition("int64"),
        "user": Hash(Fixed("bytes"), 256),
        "item": Lookup(Fixed("bytes"), items, oov_buckets=1),
        "history": Lookup(VarLen("bytes"), items, oov_buckets=1),
        "clicked": Fixed("int64"),
    }
    logs = fastrec.Reader(root, schema, batch_size=256, shuffle=True)
    past = logs.filter(lambda batch: batch["day"] < 7, outputs=["day"])
    last_day = logs.filter(lambda batch: batch["day"] == 7, outputs=["day"])

    torch.manual_seed(0)
    model = Ranker(schema["user"].num_ids, schema["item"].num_ids)
    optimizer, loader = torch.optim.Adam(model.parameters(), 0.03), fastrec.torch.DataLoader(past)
    for _ in range(6):
        for batch in loader:
            clicked = batch["clicked"].float()
            loss = torch.nn.functional.binary_cross_entropy_with_logits(model(batch), clicked)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    right = [(model(b) > 0) == b["clicked"] for b in fastrec.torch.DataLoader(last_day)]
    print(f"accuracy on the last day: {torch.cat(right).float().mean():.2f}")
