"""Times qdp, its peers and the floor in one run. Start it with `make benchmark`."""
