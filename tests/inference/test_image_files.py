"""What counts as one image, and what as several."""

import numpy as np
import pytest

from resattn.base.errors import DataError
from resattn.data.images import Storage
from resattn.inference.image_files import stored


@pytest.mark.parametrize(
    ("shape", "count"), [((9, 8), 1), ((9, 8, 3), 1), ((3, 8, 3), 1), ((5, 9, 8), 5), ((3, 9, 8, 3), 3)]
)
def test_an_array_is_one_image_or_a_stack(shape, count):
    assert len(list(stored(np.zeros(shape, np.uint8), Storage()))) == count


def test_an_array_that_may_have_its_channels_first_is_refused_and_both_remedies_work():
    array = np.zeros((3, 9, 8), np.uint8)
    with pytest.raises(DataError, match="channels first"):
        list(stored(array, Storage()))
    assert [len(list(stored(each, Storage()))) for each in (array.transpose(1, 2, 0), list(array))] == [1, 3]
