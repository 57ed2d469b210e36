import pytest

from duobayes import InputError
from duobayes.coordinator.studies import StudyStore


@pytest.mark.parametrize("name", ["", "a\nb", "a" * 201, "a/" * 70])
def test_check_name_rejects_name_that_cannot_be_saved(tmp_path, name):
    with pytest.raises(InputError, match="study's name"):
        StudyStore(tmp_path).check_name(name)
