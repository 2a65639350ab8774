"""How a kind of card is named, in requests and in node labels, and how its time is divided."""
