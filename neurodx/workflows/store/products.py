"""The products that `preprocess` computes, and their cache keys.

A product's key hashes its own parameters and the identity of each dependency. A new product, or a
new version of one, therefore invalidates only its own records and those that depend on them.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from neurodx.derivatives import PET, SERIES, T1
from neurodx.scans.identity import compute_short_hash
from neurodx.scans.models import Scan
from neurodx.workflows.store.manifest import PipelineSpecification, ScanRecord


@dataclass(frozen=True)
class Dependency:
    """A processed scan whose outputs another product reads."""

    scan: Scan
    record: ScanRecord
    # For a visit of a series, its status after any QC decision.
    rated_status: str = ""


@dataclass(frozen=True)
class Product:
    """One type of result, computed for each scan of `modality`."""

    modality: str
    # Returns the product's version and settings, and any other input that affects its values.
    get_parameters: Callable[[PipelineSpecification, Scan], tuple[object, object]]

    def compute_cache_key(
        self,
        specification: PipelineSpecification,
        scan: Scan,
        dependencies: Iterable[Dependency] = (),
    ) -> str:
        """Return the key of a current record. Changing the hashed tuple invalidates all records."""
        definition, inputs = self.get_parameters(specification, scan)
        identities = [
            (d.scan.scan_id, d.record.cache_key, d.record.content_hash, d.record.orientation)
            for d in dependencies
        ]
        return compute_short_hash((definition, *identities, inputs))


def _get_volume_parameters(
    specification: PipelineSpecification, _scan: Scan
) -> tuple[object, object]:
    return sorted(specification.provenance.items()), sorted(specification.imaging.items())


def _get_uptake_parameters(
    specification: PipelineSpecification, scan: Scan
) -> tuple[object, object]:
    # max_days only selects the T1, which enters the key as a dependency.
    settings = sorted(item for item in specification.pet.items() if item[0] != "max_days")
    return settings, scan.frame_durations_s


def _get_longitudinal_parameters(
    specification: PipelineSpecification, _scan: Scan
) -> tuple[object, object]:
    return specification.longitudinal, specification.supplement_provenances


VOLUMES = Product(T1, _get_volume_parameters)
UPTAKE = Product(PET, _get_uptake_parameters)
LONGITUDINAL = Product(SERIES, _get_longitudinal_parameters)
# In execution order: each product follows its dependencies.
PRODUCTS = (VOLUMES, UPTAKE, LONGITUDINAL)
