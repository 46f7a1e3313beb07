"""Writes large recordings in kmem's own format, following docs/file-format.md."""

import json
import random
import struct
import subprocess
import zlib
from pathlib import Path

CHUNK_EVENTS = 32_768
SITES = 200
PAGE_ALLOC, PAGE_FREE = 0, 1


def number(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + number(value >> 7)


def step(difference: int) -> bytes:
    return number(2 * difference if difference >= 0 else -2 * difference - 1)


def text(value: str | None) -> bytes:
    return number(0) if value is None else number(len(value) + 1) + value.encode()


def shape(kind: int) -> bytes:
    return bytes([kind, 0, 0, 0, 0])


def plain(data: bytes) -> bytes:
    return number(len(data)) + number(0) + data


def packed(data: bytes) -> bytes:
    frame = subprocess.run(["zstd", "-1", "--no-check"], input=data, capture_output=True, check=True).stdout
    return number(len(data)) + number(len(frame)) + frame


def sealed(data: bytes) -> bytes:
    return data + struct.pack("<I", zlib.crc32(data))


def definitions() -> bytes:
    names = ["__alloc_pages", "probe"] + [f"caller_{index}" for index in range(SITES)]
    frames = b"".join(step(64) + text(name) + text(None) for name in names)
    stacks = b"".join(number(3) + number(0) + number(2 + index) + number(1) for index in range(SITES))
    sites = b"".join(shape(PAGE_ALLOC) + number(1 + index) + text("GFP_KERNEL") + bytes(8) for index in range(SITES))
    runs = [(0, 0, len(names), frames), (1, 1, SITES, stacks), (2, 1, SITES, sites)]
    return plain(b"".join(number(table) + number(first) + number(count) + body for table, first, count, body in runs))


def write(path: Path, events: int, cpus: int, frees: bool) -> None:
    """Each CPU allocates a run of pages in each chunk, and with `frees`, frees it again."""
    rng = random.Random(1)
    per_lane = CHUNK_EVENTS // cpus
    pages = per_lane // 2 if frees else per_lane
    lanes = list(range(cpus)) * per_lane
    rng.shuffle(lanes)
    shapes = b"".join(
        bytes(1 + min(SITES - 1, int(rng.expovariate(0.1))) for _ in range(pages)).ljust(per_lane, b"\0")
        for _ in range(cpus)
    )
    zeros = bytes(CHUNK_EVENTS)
    columns = [
        bytes(lanes),
        zeros,
        rng.randbytes(CHUNK_EVENTS),
        bytes(rng.choices([1, 2, 3], k=CHUNK_EVENTS)),
        b"",
        shapes,
        zeros,
        step(0) + number(CHUNK_EVENTS),
        zeros,
    ]
    constant = b"".join(packed(column) for column in columns)
    tables = number(SITES + 1) + shape(PAGE_FREE) + step(0) + (shape(PAGE_ALLOC) + step(1)) * SITES
    tables += number(1) + step(7) + step(0) + bytes(2) + text("load") + text(None) + number(cpus)
    tables += b"".join(number(cpu) + number(per_lane) for cpu in range(cpus))

    machine = {"recorder": "bench", "page_size": 4096, "cpus": cpus, "pageblock_order": 9, "holds": {"pages": True}}
    with path.open("wb") as out:
        out.write(sealed(b"\x89KMEM\r\n\x1a" + struct.pack("<HH", 1, 0)))

        def chunk(kind: str, sequence: int, payload: bytes) -> None:
            out.write(
                sealed(b"\xf5kmc" + struct.pack("<4I", ord(kind), sequence, len(payload), zlib.crc32(payload)))
                + payload
            )

        chunk("M", 0, plain(json.dumps(machine).encode()))
        chunk("D", 1, definitions())
        count = events // CHUNK_EVENTS
        for index in range(count):
            first = (index % 4 if frees else index) * CHUNK_EVENTS
            steps = [step(1 if cpu else first) + step(1) * (pages - 1) for cpu in range(cpus)]
            addresses = b"".join(run * (2 if frees else 1) for run in steps)
            chunk("E", 2 + index, plain(number(index * CHUNK_EVENTS * 1024) + tables) + constant + plain(addresses))
        chunk("Z", 2 + count, b"")
