"""Users' circuits: their gates, and the ways from and to other frameworks."""
