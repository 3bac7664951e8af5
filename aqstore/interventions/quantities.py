"""What people call the quantities in a table of effects."""

from aqstore.probing.metrics import HEADINGS

WORDS = HEADINGS | {"kl": "KL divergence", "relative": "ratio ÷ null"}


def quantity_name(quantity: object) -> str:
    return " ".join(WORDS.get(part, part) for part in str(quantity).split("_"))
