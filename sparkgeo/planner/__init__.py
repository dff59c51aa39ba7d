"""From a logical join to a physical one: CRSs, pruning, sizes and the strategy."""
