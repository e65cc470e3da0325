"""The effect of a diagnosis or a quantity on each feature."""
