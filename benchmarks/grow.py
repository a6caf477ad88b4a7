"""Fill a throwaway home with synthetic use of OpenClaw, for benchmarks.

At scale 1, "year" is about 450 MB in 20,000 files, "tiny_files" is 100,000 files of at most 400 bytes,
and "huge_database" is one SQLite file of about 450 MB.
Files that already exist are left alone.
"""

import argparse
import json
import random
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path
from typing import NamedTuple


class Shape(NamedTuple):
    """How many of each thing there are at scale 1."""

    notes: int = 1
    sources: int = 0
    largest_source: int = 400_000
    photos: int = 0
    transcripts: int = 0
    rows: int = 0


SHAPES = {
    "year": Shape(notes=365, sources=19_000, photos=160, transcripts=600, rows=20_000),
    "tiny_files": Shape(sources=100_000, largest_source=400),
    "huge_database": Shape(rows=97_000),
}


class Prose:
    """Made-up text that compresses about as well as English: common letters, and words by Zipf's law."""

    def __init__(self, rng: random.Random) -> None:
        letters, weights = "etaoinshrdlcumwfgypbvk", [5, 3, 3, 2, 2, 2, 2] + [1] * 15
        words = ["".join(rng.choices(letters, weights, k=rng.randrange(2, 10))) for _ in range(8000)]
        self._pool = " ".join(rng.choices(words, [1 / (n + 1) for n in range(8000)], k=2_000_000))
        self._rng = rng

    def __call__(self, length: int) -> str:
        end = self._rng.randrange(length, len(self._pool))
        return self._pool[end - length : end]


def files(shape: Shape, scale: float, rng: random.Random, prose: Prose) -> Iterator[tuple[str, bytes]]:
    yield "openclaw.json", b'{"gateway": {"mode": "local"}}'
    for name in ("MEMORY.md", "USER.md"):
        yield f"workspace/{name}", f"# {name}\n\n{prose(6000)}\n".encode()
    for age in scaled(shape.notes, scale):
        day = date(2026, 12, 31) - timedelta(days=age)
        yield f"workspace/memory/{day}.md", prose(rng.randrange(500, 12_000)).encode()
    for n in scaled(shape.sources, scale):
        length = 1 + int(rng.lognormvariate(7.8, 1.2)) % shape.largest_source
        yield f"workspace/projects/p{n % 12}/m{n // 40}/f{n}.js", prose(length).encode()
    for n in scaled(shape.photos, scale):
        yield f"media/inbound/{n}.jpg", rng.randbytes(rng.randrange(100_000, 1_800_000))
    for n in scaled(shape.transcripts, scale):
        lines = [json.dumps({"role": "user", "text": prose(900)}) for _ in range(rng.randrange(10, 350))]
        yield f"agents/main/sessions/{n:08x}.jsonl", "\n".join(lines).encode()


def scaled(count: int, scale: float) -> range:
    return range(max(1, round(count * scale)) if count else 0)


def grow(home: Path, scale: float = 1, seed: int = 0, shape: str = "year") -> None:
    rng = random.Random(seed)
    prose = Prose(rng)
    state = home / ".openclaw"
    for name, content in files(SHAPES[shape], scale, rng, prose):
        path = state / name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    database = state / "plugin-data/notes.sqlite"
    if (rows := scaled(SHAPES[shape].rows, scale)) and not database.exists():
        database.parent.mkdir(exist_ok=True)
        with closing(sqlite3.connect(database)) as connection, connection:
            connection.execute("CREATE TABLE chunk (text, embedding)")
            chunks = ((prose(1500), rng.randbytes(3072)) for _ in rows)
            connection.executemany("INSERT INTO chunk VALUES (?, ?)", chunks)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("home", type=Path)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shape", choices=SHAPES, default="year")
    grow(**vars(parser.parse_args()))
