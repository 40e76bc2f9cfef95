"""Faster CPU operators for convolutional nets, and the rewriting of a graph to use them."""
