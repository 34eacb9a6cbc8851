"""Sessions as people read them, shared by the CLI, the TUI, the web UI and exports."""
