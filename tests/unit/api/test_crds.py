from pathlib import Path

from fournos.api import crds


def test_the_charts_crds_are_those_of_the_models():
    folder = Path(__file__).parents[3] / "charts/fournos/crds"
    assert {file.name: file.read_text() for file in folder.iterdir()} == crds.files(), "run `make crds`"
