"""From feature tables and label sheets to models, evaluations and predictions."""
