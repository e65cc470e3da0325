"""The settings that decide a scan's volumes."""

import hashlib
from typing import Literal

from pydantic import Field

from neurodx.settings import SettingsModel

# Raise this with any change to the code that changes volumes, so that old and new are not mixed.
ALGORITHM_VERSION = 3
# Likewise for a change to thickness or to the regions of a user's atlas, which keeps the volumes.
THICKNESS_ALGORITHM_VERSION = 1
# Likewise for a change to the longitudinal results alone.
LONGITUDINAL_ALGORITHM_VERSION = 1


class ImagingSettings(SettingsModel):
    warp: Literal["greedy", "syn"] = "greedy"
    tissues: Literal["partial-volume", "atropos"] = "partial-volume"
    bias_stiffness: float = Field(default=1.0, ge=0.01, le=100)
    write_transforms: bool = False
    write_corrected: bool = False
    write_modulated: bool = False

    @property
    def preset(self) -> str:
        """A name that is the same for two settings exactly when they give the same volumes."""
        outputs = {name for name in type(self).model_fields if name.startswith("write_")}
        overrides = self.model_dump(exclude_defaults=True, exclude=outputs)
        if overrides == {"warp": "syn", "tissues": "atropos"}:
            return "ants"
        digest = hashlib.sha256(repr(overrides).encode()).hexdigest()
        return f"custom-{digest[:8]}" if overrides else "fast"
