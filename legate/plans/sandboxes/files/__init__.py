"""What the sandboxes of folders, git and S3 need in order to change real files without loss."""
