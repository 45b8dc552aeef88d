"""What the dashboard and the API read. No query here may take longer as history grows."""
