"""Writes small Parquet files for the fuzzer to start from. Their pages are most of their bytes."""

import itertools
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
layouts = itertools.product(
    ["u1", "i2", "f4", "f8"], [1, 3, 20], ["1.0", "2.0"], [0, 24, 999], ["none", "snappy"]
)
for number, (dtype, width, version, dictionary, codec) in enumerate(layouts):
    values = np.repeat(np.random.default_rng(number).integers(0, 9, 30), [1] * 28 + [12, 20]).astype(dtype)
    pq.write_table(
        pa.table({"x": list(values.reshape(-1, width))}),
        folder / f"seed-{number}",
        row_group_size=50,
        compression=codec,
        data_page_version=version,
        data_page_size=40,
        write_batch_size=25,
        use_dictionary=dictionary > 0,
        dictionary_pagesize_limit=dictionary or None,
        write_statistics=False,
        store_schema=False,
    )
