"""Model in, flow changes out: compiling, ordering and scheduling. No I/O."""
