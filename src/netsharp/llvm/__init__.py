"""Machine code for any purpose: writing LLVM's IR, compiling and caching it, and running it on threads."""
