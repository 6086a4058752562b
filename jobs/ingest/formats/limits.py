"""The most that an input may hold. Each is far above real use, and keeps memory and time bounded."""

LINE = 4_000_000
"""Characters. MIND's longest lines have a few thousand."""
CANDIDATES = 10_000
HISTORY = 100_000
TITLE = 50_000
FIELD = 2_000
"""Characters in an id or any other short value. An id may be a URL."""
UNPACKING = 200
"""How many times its own size a file may unpack to. Logs unpack to between 3 and 30 times."""
ALWAYS_UNPACKED = 64 * 2**20
"""Bytes that a file may unpack to, however small it is."""
