"""What a recording is, and how each kind of file is read."""
