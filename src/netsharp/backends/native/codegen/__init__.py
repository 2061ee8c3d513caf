"""Code generation: the passes that turn scheduled stages into LLVM IR."""
