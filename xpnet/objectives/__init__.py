"""What a model's outputs mean, what targets they take, and how they are scored."""
