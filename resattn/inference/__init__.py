"""Loading a trained model and predicting with it. Start with trained_model.py.

Imports `model` and `loop`, and of `training` only its loaders.
"""
