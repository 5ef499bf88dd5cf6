"""`where`, tested on one record in the slow and obvious way, and Hypothesis's strategies for both."""

import operator

from hypothesis import strategies as st

_COMPARISONS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}

VALUES = {
    "n": st.integers(-3, 3) | st.sampled_from([0.5, -0.0, 2.0, 2**53, 2**53 + 1, 2.0**53, 2**63 - 1, float("inf")]),
    'say "x" OR 1': st.sampled_from(["", "a", "A", "a ", "a\0b", "%", "'", "é", "\uffff", "\U0001f600"]),
    "flag": st.booleans(),
    "tags": st.sampled_from(["a", "b", "c"]),
}
_STORED = VALUES | {"tags": VALUES["tags"] | st.lists(VALUES["tags"] | st.none(), max_size=3)}
RECORDS = st.fixed_dictionaries({}, optional={name: values | st.none() for name, values in _STORED.items()})
FULL_RECORD = dict(zip(VALUES, [0, "a", True, ["a"]], strict=True))


def _tests_of(name):
    operators = ["$eq", "$ne", *{"flag": (), "tags": ["$contains"]}.get(name, _COMPARISONS)]
    single = st.dictionaries(st.sampled_from(operators), VALUES[name], min_size=1, max_size=2)
    listed = st.dictionaries(st.sampled_from(["$in", "$nin"]), st.lists(VALUES[name], min_size=1), min_size=1)
    return (VALUES[name] | single | listed | st.fixed_dictionaries({"$exists": st.booleans()})).map(
        lambda test: {name: test}
    )


FILTERS = st.recursive(
    st.lists(st.one_of(*map(_tests_of, VALUES)), min_size=1, max_size=2).map(lambda tests: tests[0] | tests[-1]),
    lambda inner: (
        st.builds(
            lambda word, parts: {word: parts}, st.sampled_from(["$and", "$or"]), st.lists(inner, min_size=1, max_size=3)
        )
        | inner.map(lambda part: {"$not": part})
    ),
    max_leaves=4,
)


def matches(record, where):
    return all(_holds(record, key, test) for key, test in where.items())


def _holds(record, key, test):
    if key in ("$and", "$or"):
        return (all if key == "$and" else any)(matches(record, part) for part in test)
    if key == "$not":
        return not matches(record, test)
    items = test.items() if isinstance(test, dict) else [("$eq", test)]
    return all(_passes(record.get(key), word, operand) for word, operand in items)


def _passes(value, word, operand):
    if word == "$exists":
        return (value is not None) == operand
    if value is None:
        return False
    if word in _COMPARISONS:
        return _COMPARISONS[word](value, operand)
    wanted = operand if word in ("$in", "$nin") else [operand]
    return any(item in wanted for item in (value if isinstance(value, list) else [value])) != (word in ("$ne", "$nin"))
