"""Row-by-row expressions that tasks can evaluate exactly as Spark does."""
