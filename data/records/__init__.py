"""RecordIO files and their manifest. Imports only `images` beside it, and knows nothing of targets or sources."""
