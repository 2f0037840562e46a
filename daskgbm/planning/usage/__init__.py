"""What one rank takes with given settings: its memory, its scratch files, and the bytes that it moves."""
