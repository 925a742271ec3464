"""What one step of training does. The loop knows only `Step`; a method may name a subclass."""
