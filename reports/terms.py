"""The words that the reports' findings use."""

TABLES = [
    ("Coincide", "The percentage of a table's rows that find a partner. The rest are padding."),
    ("Core", "The size of a table's joining rows, before they are duplicated."),
    ("Duplicate", "The rows that a table has for each key."),
]
FANOUT = ("Fanout", "The matches that a padding row finds in one neighbour, and loses in the next.")
METHODS = [
    ("shuffle", "Sends both tables to buckets by key. The study's normal join."),
    ("broadcast", "Gives every worker the smaller table. The study's copy join."),
    (
        "bloom",
        "First drops the rows that a Bloom filter, a compact summary of the other table's keys, "
        "rules out. Then shuffles the rest. The study's semi join.",
    ),
]
ORDERS = [
    ("naive", "Joins the tables from left to right."),
    ("greedy", "Runs the cheapest join, measures its result, and chooses again."),
    ("dp", "Plans the cheapest whole tree before it starts, by dynamic programming."),
    ("Intermediate rows", "The rows made by every join but the last."),
]
AUTO = ("auto", "dxjoin with nothing forced. It chooses by its cost model, and may add filters.")
DD_MERGE = ("dd.merge", "Dask DataFrame's own join, with its default settings.")
RATIO = (
    "1.5\N{MULTIPLICATION SIGN} (1.3\N{EN DASH}1.7)",
    "A ratio of two times measured side by side, with its 95% confidence interval.",
)
