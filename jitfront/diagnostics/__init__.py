"""What jitfront tells its users: the table of reasons, and the reports of `explain`."""
