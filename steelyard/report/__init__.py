"""`report.html`, and the words that it shares with the terminal."""
