"""pytest puts a conftest's folder on the path, so the tests in the subfolders can import the helpers that lie here."""
