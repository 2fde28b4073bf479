"""`lo-train refiner`: training the box refiner and the identity embedding."""
