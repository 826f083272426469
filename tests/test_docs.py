import re
import traceback

import numpy as np
import pytest
from support import ROOT, example, feature_lists, floats, ints, strings, write

import fastrec

README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]
APART = [ROOT / f"docs/{name}.md" for name in ("images", "queues", "tfds", "windows")]
IMAGES, QUEUES, TFDS, WINDOWS = APART


def code_of(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


def run(page):
    names = {}
    for code in code_of(page):
        exec(compile(code, str(page), "exec"), names)
    return names


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if code_of(page) and page not in (README, *APART)],
    ids=lambda page: page.name,
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    records = [
        example(image=strings(bytes(3072)), label=ints(n % 10), tokens=ints(*[n] * (n % 4)))
        for n in range(1000)
    ]
    write(tmp_path / "data/train-00000-of-00002", records[:500])
    write(tmp_path / "data/train-00001-of-00002", records[500:])
    monkeypatch.chdir(tmp_path)
    assert "reader" in run(page)


def test_the_readme_runs_in_an_empty_folder_and_shows_a_real_error(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(code := code_of(README)[0], {})
    assert capsys.readouterr().out == "(256, 32, 32, 3)\n" * 2

    image = strings(np.zeros((32, 32, 3), "float32").tobytes())
    write(tmp_path / "train.tfrecord", [example(image=image, label=ints(n)) for n in range(512)])
    with pytest.raises(fastrec.SchemaError) as caught:
        exec(re.sub(r"^with fastrec.Writer.*\n.*\n", "", code, flags=re.MULTILINE), {})
    message = "".join(traceback.format_exception_only(caught.value))
    assert f"```text\n{message.replace(str(tmp_path), '/home/me')}```" in README.read_text()


def test_the_legacy_script_and_its_ports_give_the_same_records(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    expected = [(label, rng.bytes(3072)) for label in range(150)]
    records = [example(image=strings(image), label=ints(label)) for label, image in expected]
    write(tmp_path / "data/train-00000-of-00002", records[:70])
    write(tmp_path / "data/train-00001-of-00002", records[70:])
    monkeypatch.chdir(tmp_path)
    legacy, *ports = code_of(QUEUES)
    assert ports and "fastrec" not in legacy
    for code in [legacy, *ports]:
        exec(compile(code, str(QUEUES), "exec"), names := {})
        images, labels = map(np.concatenate, zip(*names["batches"], strict=True))
        assert images.shape[1:] == (32, 32, 3)
        found = list(zip(labels.tolist(), map(np.ndarray.tobytes, images), strict=True))
        assert sorted(found) == sorted(expected * 2) and found[:70] != expected[:70]


def test_the_image_examples_run_and_their_boxes_stay_on_their_masks(tmp_path, monkeypatch):
    from support.images import encoded, photo

    file = strings(encoded(photo(100, 160), "JPEG"))
    records = [example({"image/encoded": file, "image/class/label": ints(n)}) for n in range(1, 41)]
    write(tmp_path / "imagenet/train-00000-of-00001", records)
    write(tmp_path / "imagenet/validation-00000-of-00001", records[:9])
    boxes = np.array([[10, 16, 60, 64], [50, 120, 95, 150]])
    masks = np.zeros((2, 100, 160), np.uint8)
    for mask, (top, left, bottom, right) in zip(masks, boxes, strict=True):
        mask[top:bottom, left:right] = 1

    def record(objects):
        sides = (boxes[:objects] / [100, 160, 100, 160]).T
        corners = zip(["ymin", "xmin", "ymax", "xmax"], sides, strict=True)
        features = {f"image/object/bbox/{name}": floats(*side) for name, side in corners}
        features["image/object/class/label"] = ints(*range(objects))
        features["image/object/mask"] = strings(*map(encoded, masks[:objects]))
        return example({"image/encoded": file, **features})

    write(tmp_path / "coco/train-00000-of-00001", [record(n % 3) for n in range(24)])
    monkeypatch.chdir(tmp_path)
    seen = 0
    names = run(IMAGES)
    boxes = next(iter(names["letterboxed"]))["boxes"][1, 0] * 640  # 4 times, under a bar of 120.
    assert boxes.tolist() == pytest.approx([160, 64, 360, 256], abs=0.01)
    for batch in names["detection"]:
        visible = batch["visible"]
        assert not batch["masks"][~visible].any()
        for mask, box in zip(batch["masks"][visible], batch["boxes"][visible], strict=True):
            rows, columns, _ = mask.nonzero()
            if len(rows):
                found = rows.min(), columns.min(), rows.max() + 1, columns.max() + 1
                assert np.abs(found - box * 320).max() <= 1
                seen += 1
    assert seen > 15


def test_the_examples_of_tfds_windows_and_the_readme_run(tmp_path, monkeypatch):
    from support import tfds_folders as folders
    from support.images import encoded, photo

    def pictures(*sizes):
        return strings(*(encoded(photo(*size)) for size in sizes))

    home = tmp_path / "tensorflow_datasets"
    features = {"image": folders.image(32, 32, 3), "label": folders.label(2), "id": folders.TEXT}
    records = [example(image=pictures((32, 32)), label=ints(1), id=strings(b"a"))] * 20
    version = folders.write_dataset(home / "cifar10/3.0.2", features, train=[records])
    (version / "label.labels.txt").write_text("airplane\nautomobile\n")
    records = [example(image=pictures((20 + n, 30))) for n in range(3)]
    features = {"image": folders.image(-1, -1, 3), "file_name": folders.TEXT}
    folders.write_dataset(home / "oxford_flowers102/2.1.1", features, train=[records])
    step = {
        "observation": folders.group({"image_0": folders.image(8, 8, 3)}),
        "action": folders.tensor("float32", 7),
        "reward": folders.tensor("float32"),
    }
    episodes = [
        example(
            {
                "steps/observation/image_0": pictures(*[(8, 8)] * n),
                "steps/action": floats(*[n] * 7 * n),
                "steps/reward": floats(*[1] * n),
            }
        )
        for n in range(1, 21)
    ]
    features = {"steps": folders.sequence(folders.group(step))}
    folders.write_dataset(home / "bridge_dataset/1.0.0", features, train=[episodes])
    monkeypatch.setenv("HOME", str(tmp_path))
    names = run(TFDS)
    assert names["names"] == ["airplane", "automobile"]
    assert names["images"].shape == (18, 3, 32, 32)
    assert names["frames"].shape[1:] == (8, 8, 3)
    assert names["actions"].shape[1:] == (8, 7)

    video = example(label=ints(1)) + feature_lists(frames=[pictures((20, 30))] * 9)
    write(tmp_path / "videos/train-00000-of-00001", [video] * 8)
    monkeypatch.chdir(tmp_path)
    names = run(WINDOWS)
    assert names["history"].shape[1:] == (2, 224, 224, 3)
    assert names["clips"].shape == (8, 16, 112, 112, 3)

    write(tmp_path / "imagenet/train-0", [example({"image/encoded": pictures((20, 30))})])
    write(tmp_path / "corpus/a", [example(text=strings(b"ab"))])
    write(tmp_path / "logs/day=3/a", [example(user=strings(b"u"), site=strings(b"s"))])
    names = run(README)
    photos, rows, frames, clicks = (
        next(iter(names[n])) for n in ("photos", "rows", "frames", "clicks")
    )
    assert photos["image"].shape == (1, 224, 224, 3) and rows["ids"][0, :4].tolist() == [
        97,
        98,
        256,
        0,
    ]
    assert frames["steps"]["action"].shape == (32, 16, 7)
    assert clicks["ids"].shape == (1, 2) and clicks["day"].tolist() == [3]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert anchor in anchors, f"{name}#{anchor}"


def test_the_readme_leads_to_every_page():
    assert all(f"]({page.relative_to(ROOT)})" in README.read_text() for page in PAGES[1:])
