"""The caller's side of a call. It knows nothing of activations or stores, so a client in another process can use it."""
