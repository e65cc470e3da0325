"""Nipype interfaces of the imaging steps. Each works alone, or as a node of any workflow."""

lazy from neurodx.interfaces.anatomical import (
    AtlasRegistration,
    BrainExtraction,
    Morphometry,
    QualityControl,
    TissueSegmentation,
)
lazy from neurodx.interfaces.cortex import CorticalThickness
lazy from neurodx.interfaces.longitudinal import VisitMorphometry, WithinSubjectTemplate
lazy from neurodx.interfaces.pet import PetUptake

__all__ = [
    "AtlasRegistration",
    "BrainExtraction",
    "CorticalThickness",
    "Morphometry",
    "PetUptake",
    "QualityControl",
    "TissueSegmentation",
    "VisitMorphometry",
    "WithinSubjectTemplate",
]
