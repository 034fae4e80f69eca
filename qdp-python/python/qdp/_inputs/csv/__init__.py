"""CSV: `records` cuts text into cells, `layout` finds the table in them, and `values` converts its
columns."""
