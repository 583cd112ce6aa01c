"""What bisect and blame share: sampling other versions of the application, each in a process of its own."""
