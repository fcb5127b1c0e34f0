"""What the cuda and cpu engines share: generated source, the headers it includes, and the cache of binaries."""
