"""Gives one spelling to the ids that have no table of their own: projects and hosts.

Any other id is spelled as its own table has it. Ask the database for that; do not fold it.
"""

import unicodedata


def folded(text: str) -> str:
    """Removes what MariaDB's default collations ignore: case, accents and trailing blanks."""
    if not text.isascii():
        parts = unicodedata.normalize("NFKD", text)
        text = "".join(part for part in parts if not unicodedata.combining(part))
    return text.casefold().rstrip(" ")
