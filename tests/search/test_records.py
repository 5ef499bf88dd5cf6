"""Records, as Python fills them and as kernels read them."""

import numba
import numpy as np
import pytest

from evohash.simd.records import Floats1, Floats2, Record, record_at


class Line(Record):
    own: Floats1
    shared: Floats2
    weight: float
    total: float


class Page(Record):
    n_lines: int
    lines: Line


@numba.njit
def _totals(address, out):
    page = record_at(Page, address)
    for number in range(page.n_lines):
        line = page.lines[number]
        line.total += line.weight * line.own.sum() + line.shared[number, -1]
        out[number] = line.total


@pytest.mark.parametrize("as_given", [np.asarray, lambda lines: [lines[0, :1], lines[1], lines[2, 1:]]])
def test_a_kernel_reads_and_writes_each_record(as_given):
    own, shared = as_given(np.float32([[1, 2], [3, 4], [5, 6]])), np.float32([[0, 10], [0, 20], [0, 30]])
    page, out = Page(n_lines=3, lines=Line(3, own=own, shared=shared, weight=[1, 0.5, -1])), np.empty(3)
    for n_calls in (1, 2):
        _totals(page.address, out)
        assert out.tolist() == (n_calls * (np.multiply([1, 0.5, -1], list(map(sum, own))) + shared[:, 1])).tolist()


@pytest.mark.parametrize("wrong", [np.zeros(4), np.zeros(4, np.float32)[::2], np.zeros((1, 1, 1), np.float32)])
def test_an_array_that_a_kernel_would_misread_is_refused(wrong):
    with pytest.raises(TypeError, match="cannot be this"):
        Line(own=wrong)
