"""A volume claim on one cluster as a row."""

from fournos.api.volumes import VolumeClaim
from fournos.views.cells import SHORT, Row, Tone, cell


def claim_row(claim: VolumeClaim) -> Row:
    return {
        "NAME": cell(claim.name),
        "CLUSTER": cell(claim.cluster),
        "STATUS": cell(claim.status, Tone.GOOD if claim.status == "Bound" else Tone.WARNING),
        "CAPACITY": cell(claim.capacity),
        "ACCESS MODES": cell(",".join(claim.access_modes)),
        "STORAGE CLASS": cell(claim.storage_class, most=SHORT),
    }
