"""What has happened to each node, what it adds up to, and how long any of it is kept."""
