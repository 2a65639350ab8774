"""The labels that say what cards a node has. The agent writes them, and node affinity reads them.

On a node with unlike cards they describe all of them together, so they never understate it.
"""

from gpushare.model.inventory import Inventory
from gpushare.model.names import DOMAIN
from gpushare.model.request import model_words

# The MiB that the largest card offers.
CARD_MIB = f"{DOMAIN}/card-mib"
# One label for each word of a card's name, as models are matched by words.
MODEL_PREFIX = f"model.{DOMAIN}/"
# Only the agent sets this, so it tells a running node from an autoscaler's picture of one.
SURVEYED = f"{DOMAIN}/surveyed"

_LONGEST_NAME = 63


def model_labels(model: str) -> list[str]:
    return [MODEL_PREFIX + word for word in model_words(model) if len(word) <= _LONGEST_NAME]


def describes_cards(key: str) -> bool:
    return key == CARD_MIB or key.startswith(MODEL_PREFIX)


def labels_for(inventory: Inventory) -> dict[str, str]:
    labels = {SURVEYED: "true"}
    if inventory.gpus:
        labels[CARD_MIB] = str(max(gpu.memory_mib for gpu in inventory.gpus))
    return labels | {key: "true" for gpu in inventory.gpus for key in model_labels(gpu.model)}
