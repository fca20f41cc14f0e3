"""The run time of every user-facing interface, against its peers."""
