from unittest import mock

import pytest

from jitfront.specialise import deoptimisation


@pytest.fixture
def side_exits():
    with mock.patch.object(deoptimisation, "resume", wraps=deoptimisation.resume) as resume:
        yield resume
