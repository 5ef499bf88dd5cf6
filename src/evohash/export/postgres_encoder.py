"""An encoder as PL/pgSQL functions. pgvector does the arithmetic, a whole vector at a time."""

import numpy as np

from evohash.export.encoder import (
    QUERIES,
    Added,
    Encoder,
    FedBack,
    Projected,
    Scaled,
    Shifted,
    Softened,
    Step,
    Trees,
    encoder_of,
    in_order,
)
from evohash.export.postgres_statements import MOST_DIMENSIONS
from evohash.export.sql import N_PLANES
from evohash.gp.expressions import ADD, CONSTANT, FEATURE, IF, MULTIPLY, QUOTIENT, SUBTRACT
from evohash.hashers.base import Hasher
from evohash.hashers.planes import MAX_PLANES, STEP_SHARES
from evohash.hashers.rank_hash_network import FEEDBACK_BITS
from evohash.learning.scaling import Scaling

MOST_WEIGHTS = 32_000_000  # they are one function's text, at about 12 bytes each
_LARGEST_FACTOR = 1e30

# Restoring a dump recomputes generated columns with an empty search_path, so each function keeps its own.
# A parallel worker is a new process, which would parse the weights anew.
_FUNCTION = """\
RETURNS {returns} LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL RESTRICTED SET search_path FROM CURRENT AS $$
{body}
$$"""
_FEED_BACK = f"""\
DECLARE
    stretch vector;
    moves vector;
    place integer;
    result vector;
BEGIN
    FOR head IN 1 .. vector_dims(v) BY {FEEDBACK_BITS} LOOP
        stretch := subvector(v, head, {FEEDBACK_BITS});
        place := 0;
        FOREACH moves IN ARRAY weights[head : head + {FEEDBACK_BITS - 1}] LOOP
            place := place + 1;
            stretch := CASE WHEN (stretch::real[])[place] > 0 THEN stretch + moves ELSE stretch - moves END;
        END LOOP;
        result := coalesce(result || stretch, stretch);
    END LOOP;
    RETURN result;
END"""
_PLANES = f"""\
IF n_planes NOT BETWEEN 1 AND {MAX_PLANES} THEN
    RAISE 'n_planes must be from 1 to {MAX_PLANES}, not %.', n_planes;
END IF;
DECLARE
    votes float8[] := v_{{votes}}::real[];
    largest integer := (1 << n_planes) - 1;
    top float8 := (SELECT greatest(max(abs(vote)), 1e-300) FROM unnest(votes) AS vote);
    step float8;
    levels integer[];
BEGIN
    -- Votes are rounded to odd numbers, in the step that keeps their direction best.
    SELECT trial INTO step
    FROM unnest(ARRAY{list(STEP_SHARES)}::float8[]) AS share,
        LATERAL (SELECT share * 2 / (largest + 1)) AS trials (trial),
        LATERAL (
            SELECT sum(odd * size) / sqrt(sum(odd * odd)) FROM (
                SELECT size, least(floor(size / trial) * 2 + 1, largest) AS odd
                FROM (SELECT abs(unnest(votes)) / top AS size) AS sizes OFFSET 0
            ) AS rounded
        ) AS fits (fit)
    ORDER BY fit DESC, share DESC LIMIT 1;
    levels := ARRAY(
        SELECT (largest + CASE WHEN vote > 0 THEN odd ELSE -odd END) / 2
        FROM unnest(votes) AS vote, least(floor(abs(vote) / top / step) * 2 + 1, largest) AS odd
    );
    RETURN ARRAY(
        SELECT binary_quantize(ARRAY(SELECT unnest(levels) & (1 << plane))::vector)
        FROM generate_series(0, n_planes - 1) AS plane
    );
END;"""
_OPERATORS = {
    ADD: "({} + {})",
    SUBTRACT: "({} - {})",
    MULTIPLY: "({} * {})",
    QUOTIENT: "({} / sqrt(1 + {} ^ 2))",
    IF: "CASE WHEN {} < 0 THEN {} ELSE {} END",
}


def postgres_encoder_of(hasher: Hasher) -> Encoder:
    """Refuses what pgvector could not compute."""
    encoder = encoder_of(hasher)
    encoder.check_size("PostgreSQL", MOST_WEIGHTS)
    widest = max(len(step.weights) + 1 for step in encoder.steps if isinstance(step, Projected))
    if widest > MOST_DIMENSIONS:
        raise ValueError(
            f"This model's encoder needs vectors of {widest:,} dimensions, and pgvector's have at most "
            f"{MOST_DIMENSIONS:,}. Fit one on fewer dimensions."
        )
    if max(1 / encoder.scaling.deviation, encoder.scaling.deviation, *np.abs(encoder.scaling.mean)) > _LARGEST_FACTOR:
        raise ValueError(
            "This model's rows are too large or too small for pgvector, which computes in float32. Scale them, and "
            "fit again."
        )
    return encoder


def encoder_functions(encoder: Encoder, names: dict[str, str]) -> dict[str, str]:
    """For each function's name and arguments, the rest of its CREATE FUNCTION."""
    bodies = {f"{names['weights']}(name text)": ("vector[]", _weights(encoder))}
    if any(isinstance(step, FedBack) for step in encoder.steps):
        bodies[f"{names['feed_back']}(v vector, weights vector[])"] = "vector", _FEED_BACK
    for name, result in {"encode": encoder.values, "encode_query": encoder.query_values}.items():
        body = _body(encoder, names, result, f"RETURN binary_quantize(v_{result.name});")
        if encoder.method == "sign":  # scaling in float32 could move a 0 off its threshold
            whole = f"v::vector({encoder.n_features})"
            body = f"BEGIN\n    RETURN binary_quantize(subvector({whole}, 1, {encoder.n_bits}));\nEND"
        elif name == "encode_query" and result == encoder.values:
            body = f"BEGIN\n    RETURN {names['encode']}(v);\nEND"
        bodies[f"{names[name]}(v vector)"] = "bit", body
    planes = _body(encoder, names, encoder.votes, _PLANES.format(votes=encoder.votes.name))
    bodies[f"{names['query_planes']}(v vector, n_planes integer DEFAULT {N_PLANES})"] = "bit[]", planes
    return {name: _FUNCTION.format(returns=returns, body=body) for name, (returns, body) in bodies.items()}


def _numbers(values: np.ndarray) -> str:
    return "[" + ",".join(map(str, np.asarray(values, np.float32))) + "]"


def _vector(values: np.ndarray) -> str:
    return f"'{_numbers(values)}'::vector"


def _weights(encoder: Encoder) -> str:
    """Constants, and not a table: only then may the functions be IMMUTABLE, which a generated column needs."""
    lines = ["BEGIN", "CASE name"]
    for step in {step.name: step for step in encoder.steps}.values():
        if isinstance(step, Projected):
            vectors = list((step.weights if step.bias is None else np.vstack([step.weights, step.bias])).T)
        elif isinstance(step, FedBack):  # the last stretch may be shorter
            vectors = [row[: encoder.n_bits - bit + bit % FEEDBACK_BITS] for bit, row in enumerate(step.weights)]
        else:
            continue
        lines += [f"WHEN '{step.name}' THEN RETURN '{{", ",\n".join(f'"{_numbers(row)}"' for row in vectors)]
        lines.append("}'::vector[];")
    return "\n".join([*lines, "END CASE;", "END"])


def _body(encoder: Encoder, names: dict[str, str], result: Step, ending: str) -> str:
    steps = in_order(result)
    lines = [f"v := v::vector({encoder.n_features});"]
    for step in steps:
        lines += _step(encoder, names, step, f"v_{step.name}", [f"v_{source.name}" for source in step.sources])
    lines += ending.split("\n")
    variables = "".join(f"    v_{step.name} vector;\n" for step in steps)
    return (
        f"DECLARE\n{variables}    w vector;\n    x float8[];\nBEGIN\n"
        + "".join(f"    {line}\n" for line in lines)
        + "END"
    )


def _step(encoder: Encoder, names: dict[str, str], step: Step, target: str, sources: list[str]) -> list[str]:
    weights = f"{names['weights']}('{step.name}')"
    match step:
        case Scaled():
            return _scaled(encoder.scaling, encoder.n_features, target, are_queries=step == QUERIES)
        case Projected():
            # In the select list, unnest hands the weights over without copying them.
            sums = f"inner_product(unnest({weights}), w)"
            return [
                f"w := {sources[0]}" + (";" if step.bias is None else " || '[1]'::vector;"),
                f"{target} := ARRAY(SELECT {f'greatest({sums}, 0)' if step.rectified else sums})::vector;",
            ]
        case Added():
            return [f"{target} := {' + '.join(sources)};"]
        case Shifted():
            return [f"{target} := subvector({sources[0]}, 1, {encoder.n_bits}) - {_vector(step.thresholds)};"]
        case FedBack():
            return [f"{target} := {names['feed_back']}({sources[0]}, {weights});"]
        case Trees():
            # In float8, since PostgreSQL raises an error where float4 overflows or vanishes.
            values = [f"    least(greatest({formula}, -1e38), 1e38)," for formula in step.forest.fold(_formula)]
            return [f"x := {sources[0]}::real[];", f"{target} := ARRAY[", *values[:-1], values[-1][:-1], "]::vector;"]
        case Softened():
            spreads = f"{_vector(step.spreads)}::real[]"
            return [
                f"x := ARRAY(SELECT unnest({sources[1]}::real[])::float8 / unnest({spreads}));",
                f"{target} := {sources[0]} || ARRAY(SELECT tanh(unnest(x)))::vector",
                "    || ARRAY(SELECT tanh(unnest(x) / 3))::vector;",
            ]


def _formula(opcode: int, operand: np.float32, children: list[str]) -> str:
    if opcode == FEATURE:
        return f"x[{int(operand) + 1}]"
    return f"float8 '{float(operand)!r}'" if opcode == CONSTANT else _OPERATORS[opcode].format(*children)


def _scaled(scaling: Scaling, n_features: int, target: str, *, are_queries: bool) -> list[str]:
    def repeated(number: float, count: int) -> str:
        return f"array_fill(float8 '{float(number)!r}', ARRAY[{count}])::vector"

    points = "l2_normalize(v)" if scaling.metric.ignores_length else "v"
    if are_queries:
        points = f"l2_normalize(v) * {repeated(scaling.query_length, n_features)} || {repeated(scaling.query_extra, 1)}"
    elif scaling.metric.is_inner_product:
        longest, shortened = (
            f"float8 '{scaling.longest!r}'",
            f"l2_normalize(v) * {repeated(scaling.longest, n_features)}",
        )
        points = f"CASE WHEN vector_norm(v) > {longest} THEN {shortened} ELSE v END"
        points += f" || ARRAY[sqrt(greatest({longest} ^ 2 - vector_norm(v) ^ 2, 0))]::vector"
    # The mean in two parts, so that a large offset costs no precision.
    mean, factors = scaling.mean, repeated(1 / scaling.deviation, len(scaling.mean))
    return [
        f"w := {points};",
        f"w := w - {_vector(mean)};",
        f"w := w - {_vector(mean - mean.astype(np.float32))};",
        f"{target} := w * {factors};",
    ]
