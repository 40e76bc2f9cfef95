"""Known data sets and labelling tools, each as the options that read it. Imports `tables` and `labels`."""
