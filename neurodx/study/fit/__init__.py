"""From training rows to a fitted model: adjust, tune, calibrate."""
