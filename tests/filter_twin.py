"""`where`, tested on one record in the slow and obvious way, and Hypothesis's strategies for both."""

import operator

from hypothesis import strategies as st

_COMPARISONS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}

VALUES = {
    "n": st.integers(-3, 3) | st.sampled_from([0.5, -0.0, 2.0, 2**53, 2**53 + 1, 2.0**53, 2**63 - 1, float("inf")]),
    'say "x" OR 1': st.sampled_from(["", "a", "A", "a ", "a\0b", "%", "'", "1", "é", "\uffff", "\U0001f600"]),
    "flag": st.booleans(),
}
RECORDS = st.fixed_dictionaries({}, optional={name: values | st.none() for name, values in VALUES.items()})
FULL_RECORD = dict(zip(VALUES, [0, "a", True], strict=True))


def _tests_of(name):
    operators = ["$eq", "$ne", *(_COMPARISONS if name != "flag" else ())]
    single = st.dictionaries(st.sampled_from(operators), VALUES[name], min_size=1, max_size=2)
    listed = st.dictionaries(st.sampled_from(["$in", "$nin"]), st.lists(VALUES[name], min_size=1), min_size=1)
    return (VALUES[name] | single | listed).map(lambda test: {name: test})


FILTERS = st.recursive(
    st.lists(st.one_of(*map(_tests_of, VALUES)), min_size=1, max_size=2).map(lambda tests: tests[0] | tests[-1]),
    lambda inner: st.builds(
        lambda word, parts: {word: parts}, st.sampled_from(["$and", "$or"]), st.lists(inner, min_size=1, max_size=3)
    ),
    max_leaves=4,
)


def matches(record, where):
    return all(_holds(record, key, test) for key, test in where.items())


def _holds(record, key, test):
    if key in ("$and", "$or"):
        return (all if key == "$and" else any)(matches(record, part) for part in test)
    if (value := record.get(key)) is None:
        return False
    tests = {"$eq": operator.eq, "$ne": operator.ne, "$in": lambda a, b: a in b, "$nin": lambda a, b: a not in b}
    items = test.items() if isinstance(test, dict) else [("$eq", test)]
    return all((tests | _COMPARISONS)[word](value, operand) for word, operand in items)
