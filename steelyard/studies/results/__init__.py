"""What results are made of: estimates with their errors, and the tables and plots of them."""
