"""From any container or pipe to blocks of samples."""
