"""What a person does by hand: choosing the champion, blocking stories, pruning and forgetting."""
