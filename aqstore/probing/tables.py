"""The Parquet files of a results folder."""

from itertools import takewhile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from aqstore.probing.calibration import chance_columns
from aqstore.probing.cells import Outcome
from aqstore.probing.designs import Design
from aqstore.probing.row_sets import RowSet

GROUP_VALUES = 2**20  # in a Parquet row group


def write_predictions(path: Path, design: Design, outcome: Outcome) -> None:
    classes = design.target.classes

    def table(predicted: np.ndarray) -> pa.Table:
        if not classes:
            return pa.table({"prediction": predicted})
        chances = dict(zip(chance_columns(classes), np.exp(predicted.T), strict=True))
        return pa.table({"prediction": pa.array(classes).take(predicted.argmax(axis=1))} | chances)

    step = GROUP_VALUES // max(1, len(classes))
    schema = table(outcome.predictions[0][:1]).schema
    with pq.ParquetWriter(path, schema, use_dictionary=["prediction"]) as file:
        for predicted in outcome.predictions:
            for start in range(0, len(predicted), step):
                file.write_table(table(predicted[start : start + step]))


def read_predictions(path: Path, design: Design, rows: RowSet) -> np.ndarray:
    """For one of the design's sets of rows, as they were before they were written."""
    sets = [design.train, *design.tests]
    start = sum(len(own.truth) for own in takewhile(lambda own: own is not rows, sets))
    table = pq.read_table(path).slice(start, len(rows.truth))
    if not design.target.classes:
        return table["prediction"].to_numpy().copy()
    chances = np.column_stack(table.columns[1:])
    return np.log(np.maximum(chances, np.finfo(float).tiny, out=chances), out=chances)


def write_folds(path: Path, design: Design) -> None:
    parts = []
    for rows in (design.train, *design.tests):
        count, classes = len(rows.store), design.target.classes
        columns = {
            "test": pa.repeat(pa.scalar(rows.name, pa.string()), count),
            "row": rows.store.positions,
            "group": rows.groups.astype(np.int64),
            "fold": rows.fold_of_row.astype(np.int64),
            "truth": pa.array(classes).take(rows.truth) if classes else rows.truth,
        }
        parts.append(pa.table(columns))
    pq.write_table(pa.concat_tables(parts), path, row_group_size=GROUP_VALUES // 8)
