"""Scoring a model on labelled images. Imports the trained model, and neither `explain` nor `export`."""
