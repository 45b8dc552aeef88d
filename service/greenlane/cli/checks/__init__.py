"""What `greenlane doctor` looks at. A check changes nothing."""
