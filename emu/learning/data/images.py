"""Colour images: CIFAR-10's binary files, and folders of images sorted by label."""

import io
import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np

from emu.errors import ScenarioError

_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp")
_BATCHES = (*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin")
_LAYOUT = "CIFAR-10's binary files, or images as train/LABEL/NAME.png and test/LABEL/NAME.png"


def read_images(path: Path) -> dict[str, np.ndarray]:
    """From a folder or a tar archive, which is read in place. Labels are numbered in the order of their names."""
    from PIL import Image, ImageMode

    batches: dict[str, np.ndarray] = {}
    images: dict[str, dict[tuple[str, str], np.ndarray]] = {"train": {}, "test": {}}
    for name, content in _files(path):
        try:
            if name.suffix == ".bin":
                batches[name.name] = np.frombuffer(content, np.uint8).reshape(-1, 1 + 3 * 32 * 32)
                continue
            image = Image.open(io.BytesIO(content))
            if ImageMode.getmode(image.mode).typestr not in ("|u1", "|b1"):
                raise ValueError("it has more than 8 bits a channel")
            pixels = np.atleast_3d(np.asarray(image.convert("L" if image.mode in ("1", "L", "LA") else "RGB")))
        except (OSError, ValueError) as error:
            raise ScenarioError(f"cannot read {name} in {path}: {error}") from None
        images[name.parts[-3]][name.parts[-2], name.name] = pixels.transpose(2, 0, 1)
    if len(batches) == len(_BATCHES):
        train, test = np.concatenate([batches[name] for name in _BATCHES[:-1]]), batches[_BATCHES[-1]]
        parts = {"train": train, "test": test}
        return {f"x_{part}": rows[:, 1:].reshape(-1, 3, 32, 32) for part, rows in parts.items()} | {
            f"y_{part}": rows[:, 0] for part, rows in parts.items()
        }
    if not (images["train"] and images["test"]):
        raise ScenarioError(f"{path} holds neither the four IDX files, nor {_LAYOUT}")
    return _stacked(images, path)


def _stacked(images: dict[str, dict[tuple[str, str], np.ndarray]], path: Path) -> dict[str, np.ndarray]:
    labels = sorted(
        {label for found in images.values() for label, _ in found},
        key=lambda name: name.zfill(9) if name.isdecimal() else name,
    )
    every = [pixels for found in images.values() for pixels in found.values()]
    shape = max(len(pixels) for pixels in every), *every[0].shape[1:]
    arrays = {}
    for part, found in images.items():
        for (label, name), pixels in found.items():
            if pixels.shape[1:] != shape[1:]:
                raise ScenarioError(
                    f"{part}/{label}/{name} in {path} is not {shape[2]} x {shape[1]} as the first; resize it"
                )
        arrays[f"x_{part}"] = np.stack([np.broadcast_to(found[key], shape) for key in sorted(found)])
        arrays[f"y_{part}"] = np.array([labels.index(label) for label, _ in sorted(found)])
    return arrays


def _is_wanted(name: PurePosixPath) -> bool:
    is_image = name.suffix.lower() in _SUFFIXES and name.parts[-3:-2] in (("train",), ("test",))
    return (is_image or name.name in _BATCHES) and not name.name.startswith(".")


def _files(path: Path) -> Iterator[tuple[PurePosixPath, bytes]]:
    if path.is_dir():
        for file in path.rglob("*"):
            if _is_wanted(name := PurePosixPath(file.relative_to(path).as_posix())):
                yield name, file.read_bytes()
        return
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                if (
                    member.isfile()
                    and _is_wanted(name := PurePosixPath(member.name))
                    and (content := archive.extractfile(member))
                ):
                    yield name, content.read()
    except (tarfile.TarError, EOFError) as error:
        raise ScenarioError(f"{path} is damaged ({error}); get it again") from None
