"""Images in, batches out: records, sources, packing, checking, sampling and the DALI pipeline."""
