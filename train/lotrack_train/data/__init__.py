"""Annotated data: readers for each data set layout, and the samplers that decode and draw object instances."""
