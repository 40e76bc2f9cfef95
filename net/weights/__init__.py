"""Starting a net from other weights: a run's, a file's or published ones. Imports the nets and `graph`."""
