"""Products, linear algebra, transforms, sorting, statistics and random numbers."""
