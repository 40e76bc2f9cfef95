"""From gradients to new weights. Imports `distributed` and `net`."""
