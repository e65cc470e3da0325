"""The template and the AAL+8 atlas. Their terms are in TERMS.md."""
