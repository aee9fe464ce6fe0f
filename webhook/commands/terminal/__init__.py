"""What the commands show, and the options that they share."""
