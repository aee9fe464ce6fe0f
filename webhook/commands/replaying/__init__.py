"""A recorded history, lived through again under other rules."""
