"""Trains a policy on two RLDS datasets with different cameras, stops, and resumes."""

import tempfile
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from data.robots import write_rlds

import fastrec


def frames_of(folder: Path, camera: str) -> fastrec.Stream:
    specs = {"steps/observation": None, f"steps/observation/{camera}": fastrec.Image((16, 16))}
    episodes = fastrec.tfds.load(folder, "train", specs=specs, batch_size=32, shuffle=True)
    episodes = episodes.filter(lambda batch: batch["success"], outputs=["success"])
    actions = [batch["steps"]["action"].values for batch in episodes.scan(["steps/action"])]
    low, high = np.percentile(np.concatenate(actions), [1, 99], axis=0).astype("float32")

    def adapt(batch: dict) -> dict:
        action = (2 * (batch["steps"]["action"] - low) / (high - low) - 1).clip(-1, 1)
        valid = batch["window"]["valid"]["steps/action"]
        return {"images": batch["steps"]["observation"][camera], "action": action, "valid": valid}

    return episodes.windows({"steps/observation": [-1, 0], "steps/action": range(16)}).map(adapt)


def train(stops: list[int]) -> list[float]:
    """Starts anew after each of so many steps."""
    torch.manual_seed(0)
    model, losses, state = torch.nn.Linear(2 * 16 * 16 * 3, 16 * 7), [], None
    optimizer = torch.optim.Adam(model.parameters(), 3e-4)
    for steps in stops:
        sources = {"arm": frames_of(arm, "wrist"), "cart": frames_of(cart, "front")}
        loader = fastrec.torch.DataLoader(fastrec.mix(sources, {"arm": 3, "cart": 1}))
        if state:
            loader.load_state_dict(state)
        for batch in islice(loader, steps):
            predicted = model(batch["images"].flatten(1) / 255 - 0.5).view(-1, 16, 7)
            loss = (predicted - batch["action"])[batch["valid"]].square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        state = loader.state_dict()  # What a checkpoint holds, beside the model.
    return losses


with tempfile.TemporaryDirectory() as root:
    arm = write_rlds(Path(root, "arm"), {"wrist": 32, "top": 48}, reach=0.1)
    cart = write_rlds(Path(root, "cart"), {"front": 24}, reach=5)
    whole, resumed = train([40]), train([15, 25])
    print(f"loss: {whole[0]:.2f} -> {whole[-1]:.2f}")
    print("same losses:", whole == resumed)
