"""When things happen and what they cost. Nothing here holds a tensor."""
