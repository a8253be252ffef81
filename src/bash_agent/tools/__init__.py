"""What the model may call, and the approval every call passes."""
