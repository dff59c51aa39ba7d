"""From samples to cells and partitions; routing rows; which task owns a pair."""
