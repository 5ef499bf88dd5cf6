"""The results on Wang, Kumar and Chang's poster: look-up precision, MAP and the costs."""

from evohash.bench.papers.comparing import Outcome, Section, data_section, leaders, place, standing
from evohash.bench.papers.experiments import PAPERS
from evohash.bench.tables import Table, cost_table, measure_table, time_text
from evohash.hashers.usplh import rows_in_a_region

_CLAIM = "The poster's case is that bits learned in sequence beat PCAH's, which are learned at once."


def poster_sections(outcomes: list[Outcome]) -> list[Section]:
    data = data_section("Data sets and protocol", "poster", PAPERS["poster"], outcomes)
    for number, outcome in enumerate(outcomes):
        if series := outcome.series("USPLH"):
            size = rows_in_a_region(series.first["params"]["region_size"], series.first["training_rows"])
            data.sentences[number] += (
                f" Each of USPLH's four regions has {size:,} rows; the poster speaks of 2,000 pseudo-labels."
            )
    data.sentences.append("The poster gives its results only as plots, so no printed score can stand beside ours.")
    look_up = _scores("Hash look-up: precision within Hamming radius 2", "radius_precision", outcomes)
    look_up.sentences.append("As on the poster, a query that finds nothing within the radius scores 0.")
    look_up.tables += [_titled(measure_table(one.summary, "empty_share"), one) for one in outcomes]
    return [data, look_up, _scores("Hamming ranking: MAP", "map", outcomes), _costs(outcomes)]


def _sequential(outcome: Outcome) -> str:
    return "S3PLH" if outcome.paper_set.n_labels else "USPLH"


def _titled(table: Table, outcome: Outcome) -> Table:
    return Table(table.key, f"{outcome.name}: {table.title}", table.header, table.rows, table.best)


def _scores(heading: str, measure: str, outcomes: list[Outcome]) -> Section:
    section = Section(heading, [_CLAIM], is_finding=True)
    for outcome in outcomes:
        method = _sequential(outcome)
        by_length = [outcome.scores(measure, bits) for bits in outcome.summary.lengths]
        wins = [scores[method] > scores["PCAH"] for scores in by_length if {method, "PCAH"} <= scores.keys()]
        sentence = f"On {outcome.name}, {leaders(outcome, measure)}. {standing(outcome, method, measure)}."
        if wins:
            sentence += f" It beats PCAH at {sum(wins)} of {len(wins)} lengths."
        section.sentences.append(sentence)
        section.tables.append(_titled(measure_table(outcome.summary, measure), outcome))
        section.plots.append(outcome.plot(measure.replace("_", "-"), "by_length", measure))
    return section


def _costs(outcomes: list[Outcome]) -> Section:
    section = Section("Computational cost")
    for outcome in outcomes:
        method, bits = _sequential(outcome), outcome.summary.fullest_length(near=32)
        train, encode = (outcome.scores(measure, bits) for measure in ("train_seconds", "encode_microseconds"))
        if method in train:
            ranks = [place(method, {name: -time for name, time in times.items()}) for times in (train, encode)]
            section.sentences.append(
                f"On {outcome.name} at {bits} bits, {method} trains in {time_text(train[method])} s and encodes a "
                f"vector in {time_text(encode[method])} µs. "
                f"Of {len(train)} methods, it comes {ranks[0]} and {ranks[1]} for speed."
            )
        section.tables.append(_titled(cost_table(outcome.summary, bits), outcome))
        section.plots.append(outcome.plot("train-time", "by_length", "train_seconds"))
        section.plots.append(outcome.plot("encode-time", "by_length", "encode_microseconds"))
    return section
