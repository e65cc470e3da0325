"""Named settings files for `--config`."""
