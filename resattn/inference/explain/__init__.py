"""Where in an image a model found its answer: masks, the attention head and Grad-CAM. Imports the trained model."""
