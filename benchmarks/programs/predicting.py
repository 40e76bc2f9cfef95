"""Predict for a folder's photos, and print a line after each pass, without end."""

import argparse
import itertools
from pathlib import Path

from resattn import api

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("photos", type=Path)
    parser.add_argument("--batch", type=int, default=16, help="the files in each call")
    parser.add_argument("--bfloat16", type=int, default=0)
    args = parser.parse_args()
    model, files = api.load(args.model, bfloat16=bool(args.bfloat16)), sorted(args.photos.glob("*/*"))
    for number in itertools.count(1):
        for start in range(0, len(files), args.batch):
            model.predict(files[start : start + args.batch])
        print(f"Step {number},", flush=True)
