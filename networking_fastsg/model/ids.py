"""Gives one spelling to the ids that have no table of their own: projects and hosts.

Any other id is spelled as its own table has it. Ask the database for that; do not fold it.
"""

import hashlib
import unicodedata
import uuid


def folded(text: str) -> str:
    """Removes what MariaDB's default collations ignore: case, accents and trailing blanks."""
    if not text.isascii():
        parts = unicodedata.normalize("NFKD", text)
        text = "".join(part for part in parts if not unicodedata.combining(part))
    return text.casefold().rstrip(" ")


def as_128_bits(object_id: str) -> bytes:
    """Returns what stands for a Neutron id in a register."""
    try:
        return uuid.UUID(object_id).bytes
    except ValueError:
        return hashlib.blake2b(object_id.encode(), digest_size=16).digest()
