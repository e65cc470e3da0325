"""A fitted model and its predictions. Nothing here imports scikit-learn, which is slow to load."""
