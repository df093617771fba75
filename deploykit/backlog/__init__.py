"""The waiting jobs: auditing them, and parking or rewriting those that a release would harm."""
