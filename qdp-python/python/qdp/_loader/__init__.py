"""The data loader: its builder, the order of its rows, its sources, and the making of its batches."""
