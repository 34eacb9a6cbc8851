"""What happens at a time: sleeps end, requests expire and schedules start runs."""
