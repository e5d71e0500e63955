"""`roomside setup`: interactive or scripted first-run configuration."""
