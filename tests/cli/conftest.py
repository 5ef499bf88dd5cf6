from types import SimpleNamespace

import numpy as np
import pytest

from evohash.cli.app import run


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys, digits):
    """Runs a command in a folder that holds base.npy and queries.npy. `fails` is part of the one-line error."""
    monkeypatch.chdir(tmp_path)
    np.save("base.npy", digits[0][:300])
    np.save("queries.npy", digits[0][300:307])

    def command(line, *more, fails=None):
        status = run([*line.split(), *more])
        out, err = capsys.readouterr()
        assert status == (1 if fails else 0), err
        if fails:
            assert err.splitlines()[-1].startswith("Error: ") and fails in err.splitlines()[-1] and not out
        return SimpleNamespace(out=out, err=err)

    return command
