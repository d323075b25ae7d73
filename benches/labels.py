"""Compares the position ID accuracy of rssentry and a tuned kNN on held-out UJIIndoorLoc users.

    scripts/python.sh benches/labels.py target/release/rssentry "$(scripts/ujiindoorloc.sh)"

Every third USERID of the training file is held out. The kNN uses the Sorensen distance on the "powed"
RSS representation, and the k from 1 to 13 that scores best on the held-out scans themselves.
"""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

AP_COUNT = 520
USER_COLUMN = 526
MISSING_RSS = 100
MIN_RSS_DBM = -105
MAX_K = 13
LABEL_COLUMNS = slice(522, 525)  # FLOOR, BUILDINGID and SPACEID


def compute_knn_accuracy_percent(train: np.ndarray, test: np.ndarray) -> float:
    def to_powed(rows: np.ndarray) -> np.ndarray:
        return np.where(rows[:, :AP_COUNT] == MISSING_RSS, 0, (1 - rows[:, :AP_COUNT] / MIN_RSS_DBM) ** np.e)

    train_by_ap = to_powed(train).T.copy()
    train_sums = train_by_ap.sum(0)
    correct_counts = np.zeros(MAX_K)
    for scan, true_label in zip(to_powed(test), test[:, LABEL_COLUMNS], strict=True):
        overlap = np.minimum(train_by_ap[scan > 0], scan[scan > 0, None]).sum(0)
        nearest = np.argsort(-overlap / (train_sums + scan.sum()), kind="stable")[:MAX_K]
        labels = [tuple(label) for label in train[nearest, LABEL_COLUMNS]]
        predictions = [Counter(labels[:k]).most_common(1)[0][0] for k in range(1, MAX_K + 1)]
        correct_counts += [prediction == tuple(true_label) for prediction in predictions]
    return 100 * correct_counts.max() / len(test)


def main(rssentry: str, data_directory: str) -> None:
    header, *lines = (Path(data_directory) / "trainingData.csv").read_text().splitlines()
    rows = np.loadtxt(lines, delimiter=",")
    rows = rows[(rows[:, :AP_COUNT] != MISSING_RSS).any(1)]
    is_held_out = rows[:, USER_COLUMN] % 3 == 0
    with tempfile.TemporaryDirectory() as directory:
        for name, part in [("train", rows[~is_held_out]), ("test", rows[is_held_out])]:
            np.savetxt(f"{directory}/{name}.csv", part, "%.15g", ",", header=header, comments="")
        model = f"{directory}/model"
        subprocess.check_output([rssentry, "train", f"{directory}/train.csv", "--out", model])
        arguments = ["evaluate", f"{directory}/test.csv", "--model", model, "--scenario", "scans", "--json"]
        rssentry_percent = json.loads(subprocess.check_output([rssentry, *arguments]))["position_id"]
    knn_percent = compute_knn_accuracy_percent(rows[~is_held_out], rows[is_held_out])
    print(f"{is_held_out.sum()} scans: rssentry {rssentry_percent:.1f}%, tuned kNN {knn_percent:.1f}%")


if __name__ == "__main__":
    main(*sys.argv[1:])
