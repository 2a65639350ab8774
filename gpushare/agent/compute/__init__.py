"""The node's side of compute shares: runs the arbiter, and checks that containers heed it."""
