"""Each comparison method's MAP as a ratio to ITQ's, beside the published ratios.

python benchmarks/baselines.py [--sets sift1m-20k photo-sift] [--bits 32 48] [--methods agh ch]

A ratio more than 15% below a published one is starred. The last column divides by LSH instead of ITQ.
"""

import argparse
from functools import cache

from common import split_of

import evohash

VARIANTS = {
    "agh-2": ("agh", {"n_layers": 2}),
    "ssh-relaxed": ("ssh", {"orthogonal": False}),
}
METHODS = [
    *("lsh", "pcah", "sikh", "klsh", "spectral", "spherical", "agh", "agh-2", "ch", "ksh", "sth", "bssc", "rbm", "llh"),
    *("ssh", "ssh-relaxed", "s3plh", "usplh"),
]

# MAP on SIFT1M at 32 and 48 bits.
LIBHASH = {  # github.com/jiaxiang-wu/libhash, doc/SIFT1M_HammRank.md; the nearest 1% are relevant
    "itq": (0.2919, 0.3729),
    "lsh": (0.1548, 0.2276),
    "spectral": (0.2148, 0.2521),
    "spherical": (0.2197, 0.2930),
    "agh": (0.2442, 0.2808),
    "agh-2": (0.1913, 0.2314),
}
LIU_SHAO = {  # Liu & Shao, IEEE TNNLS 2016, table III; the nearest 2% are relevant
    "itq": (0.275, 0.319),
    "lsh": (0.240, 0.280),
    "pcah": (0.252, 0.235),
    "klsh": (0.150, 0.230),
    "spectral": (0.275, 0.284),
    "spherical": (0.303, 0.330),
    "agh-2": (0.161, 0.267),
    "ch": (0.320, 0.360),
    "ksh": (0.324, 0.339),
    "sth": (0.270, 0.318),
    "bssc": (0.280, 0.293),
    "rbm": (0.245, 0.262),
    "llh": (0.259, 0.287),
}


@cache
def measured(name: str, method: str, n_bits: int) -> float:
    split = split_of(name)
    if method == "itq":
        return split.map(*split.yardstick(n_bits))
    method, params = VARIANTS.get(method, (method, {}))
    return split.map_of(evohash.make_hasher(method, n_bits=n_bits, random_state=0, **params).fit(split.base))


def beside(table: dict[str, tuple[float, float]], name: str, method: str, n_bits: int, divisor: str) -> str:
    if method not in table:
        return ""
    published = table[method][n_bits == 48] / table[divisor][n_bits == 48]
    ours = measured(name, method, n_bits) / measured(name, divisor, n_bits)
    return f"{published:.2f}{'*' if ours < 0.85 * published else ' '}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sets", nargs="+", default=["sift1m-20k", "photo-sift"])
    parser.add_argument("--bits", nargs="+", type=int, choices=[32, 48], default=[32, 48])
    parser.add_argument("--methods", nargs="+", default=METHODS)
    arguments = parser.parse_args()
    for name in arguments.sets:
        for n_bits in arguments.bits:
            itq, lsh = measured(name, "itq", n_bits), measured(name, "lsh", n_bits)
            print(f"\n{name}, {n_bits} bits: ITQ has MAP {itq:.3f}")
            print("method         MAP  / ITQ  libhash  Liu & Shao  / LSH  Liu & Shao")
            for method in arguments.methods:
                ours = measured(name, method, n_bits)
                libhash, paper = (beside(table, name, method, n_bits, "itq") for table in (LIBHASH, LIU_SHAO))
                print(
                    f"{method:12} {ours:.3f}   {ours / itq:.2f} {libhash:>9} {paper:>11}  {ours / lsh:.2f} "
                    f"{beside(LIU_SHAO, name, method, n_bits, 'lsh'):>12}",
                    flush=True,
                )
