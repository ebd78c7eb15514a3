"""Calls between processes: the frames, both ends of a link, and the Unix socket that carries them on one machine."""
