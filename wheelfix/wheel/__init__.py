"""The wheel format: archive, RECORD, metadata and install layout."""
