"""Reading a user's text file."""

import gzip
import zlib
from pathlib import Path

MAX_CHARACTERS = 2**30
SPLITS = {"train": ("train",), "valid": ("valid", "validation", "val", "dev"), "test": ("test",)}


def read_text(path: str | Path, encoding: str | None) -> str:
    """The text of a file, unpacked if its name ends in `.gz`, with every line end as a newline."""
    path = Path(path)
    too_large = f"{path} holds over {MAX_CHARACTERS:,} characters, the limit. Split or sample it."
    if path.stat().st_size > 4 * MAX_CHARACTERS:
        raise ValueError(too_large)
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    remedy = "Save it as UTF-8, or name its encoding with --encoding (encoding= in Python)."
    try:
        with opener(path, "rt", encoding=encoding or "utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"{path} cannot be decoded: {error}. {remedy}") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(
            f"{path} cannot be unpacked: {error}. Copy or compress it again."
        ) from None
    if "\0" in text:
        raise ValueError(f"{path} holds NUL characters, as UTF-16 does. {remedy}")
    if len(text) > MAX_CHARACTERS:
        raise ValueError(too_large)
    return text


def find_splits(source: str | Path) -> dict[str, Path]:
    """The entries of a folder that are named `train`, `valid` and `test`. A file is `train`."""
    source = Path(source)
    if not source.is_dir():
        return {"train": source}
    splits = {}
    for split, names in SPLITS.items():
        paths = sorted(p for p in source.iterdir() if p.name.lower().split(".")[0] in names)
        if len(paths) > 1 or (split == "train" and not paths):
            found = [path.name for path in paths] or "no file"
            raise ValueError(f"{source} has {found} for {split}. Keep exactly one named {split}.")
        if paths:
            splits[split] = paths[0]
    return splits
