from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared_data():
    """Real sample data sets, which are not part of the repository."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real sample data is not beside this checkout")
    return folder
