"""Triples from raw text."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tqdm import tqdm

from methods_jax._extras import require

Triples = list[tuple[str, str, str]]

_CHUNK = 10_000  # Characters. spaCy's memory grows with the length of what it is given.
_REACH = (
    3  # Later entities paired with each, which keeps a long list of names from going quadratic.
)
_FORMAT_VERSION = 1


def extract_triples(
    texts: Iterable[str], extractor: Any, *, cache: str | Path | None = None, progress: bool = True
) -> list[Triples]:
    """One list of triples per text.

    Args:
        extractor: A function from a text to its triples; or a spaCy pipeline, or the name of one.
            spaCy's entities are paired with the next three in their sentence, and related by the
            last verb between them, or by `"near"`.
        cache: A folder in which results are kept by text and extractor. An extractor is known by
            its name and version, so use another folder after you edit one.
    """
    extractor = _load(extractor) if isinstance(extractor, str) else extractor
    if not callable(extractor):
        raise TypeError(f"extractor={extractor!r} is not valid. Pass a function or a spaCy model.")
    is_spacy = hasattr(extractor, "pipe_names")
    if is_spacy:
        name = [extractor.meta[key] for key in ("lang", "name", "version")] + extractor.pipe_names
    else:
        name = [getattr(extractor, key, repr(extractor)) for key in ("__module__", "__qualname__")]

    def extract(text: str) -> Triples:
        found = (
            _pairs(extractor(chunk)) if is_spacy else extractor(chunk) for chunk in _chunks(text)
        )
        return [(str(s), str(r), str(o)) for triples in found for s, r, o in triples]

    def cached(text: str, folder: Path) -> Triples:
        digest = hashlib.sha256(json.dumps([_FORMAT_VERSION, name, text]).encode()).hexdigest()
        path = folder / f"{digest}.json"
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            draft = path.with_suffix(".part")  # An interrupted write is never read back.
            draft.write_text(
                json.dumps({"format_version": _FORMAT_VERSION, "triples": extract(text)})
            )
            draft.replace(path)
        return [tuple(triple) for triple in json.loads(path.read_text())["triples"]]

    texts = tqdm(texts, unit="text", disable=not progress)
    return [extract(text) if cache is None else cached(text, Path(cache)) for text in texts]


def _load(model: str) -> Any:
    spacy = require("spacy", "text")
    try:
        return spacy.load(model)
    except OSError:
        raise ValueError(
            f"No spaCy model {model!r} is installed. Run: python -m spacy download {model}"
        ) from None


def _chunks(text: str) -> Iterator[str]:
    """Pieces that end, where they can, at a paragraph, a sentence or a word."""
    start = 0
    while len(text) - start > _CHUNK:
        breaks = (
            text.rfind(mark, start + _CHUNK // 2, start + _CHUNK) for mark in ("\n\n", ". ", " ")
        )
        end = next((i + 1 for i in breaks if i >= 0), start + _CHUNK)
        yield text[start:end]
        start = end
    yield text[start:]


def _pairs(doc: Any) -> Iterator[tuple[str, str, str]]:
    if not doc.has_annotation("SENT_START"):
        raise ValueError("The spaCy pipeline marks no sentences. Call add_pipe('sentencizer').")
    entities = [
        (" ".join(entity.text.split()), entity) for entity in doc.ents if entity.text.strip()
    ]
    for i, (subject, first) in enumerate(entities):
        for object, second in entities[i + 1 : i + 1 + _REACH]:
            if second.start >= first.sent.end:
                break
            verbs = [
                token for token in doc[first.end : second.start] if token.pos_ in ("VERB", "AUX")
            ]
            if subject != object:
                yield (
                    subject,
                    (verbs[-1].lemma_ or verbs[-1].text).lower() if verbs else "near",
                    object,
                )
