"""What everything else stands on. Nothing here knows of tensors or the tape."""
