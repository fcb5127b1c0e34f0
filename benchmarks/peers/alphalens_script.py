"""Scores one factor with alphalens-reloaded: `alphalens_script.py OUTPUT FACTOR LABEL`.

It prints the elapsed seconds and the scores as JSON. The timer starts once both columns are in memory and indexed.
"""

import json
import sys
import time

import alphalens
import pyarrow.parquet as pq

QUANTILES = 5


def main(output: str, factor: str, label: str) -> None:
    frame = pq.read_table(output, columns=["date", "symbol", factor, label]).to_pandas(date_as_object=False)
    frame = frame.rename(columns={"symbol": "asset", label: "5D"}).set_index(["date", "asset"])
    frame.index.levels[0].freq = "B"
    start = time.perf_counter()
    clean = alphalens.utils.get_clean_factor(frame[factor], frame[["5D"]], quantiles=QUANTILES, max_loss=1)
    ic = alphalens.performance.factor_information_coefficient(clean)["5D"]
    means = alphalens.performance.mean_return_by_quantile(clean, by_date=True, demeaned=False)[0]["5D"]
    turnover = alphalens.performance.quantile_turnover(clean["factor_quantile"], QUANTILES)
    scores = {"rank_ic": ic.mean(), "spread": (means[QUANTILES] - means[1]).mean(), "turnover": turnover.mean()}
    seconds = time.perf_counter() - start
    print(json.dumps({"seconds": seconds} | {name: float(value) for name, value in scores.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
